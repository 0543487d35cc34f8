from qkov.store.table import BOOL, DOUBLE, FLOAT, HEAD, INT, TEXT, TEXTS, Table, token

PROMPT = {"prompt": (TEXT, "The prompt's name")}
SUMMARY = Table(
    "prompts/summary",
    "What the model makes of each prompt.",
    {
        **PROMPT,
        "text": (TEXT, "As given"),
        "answer": (TEXT, "As given, or else the likeliest token"),
        "probability": (DOUBLE, "Of the whole answer"),
        "logit": (DOUBLE, "The centred logit of its first token"),
        "contrast": (TEXT, "As given"),
        "contrast_probability": (DOUBLE, "Of the answer, after the contrast"),
        "versus": (TEXT, "As given"),
        "versus_probability": (DOUBLE, "Of `versus`, after the text"),
        "explained": (DOUBLE, "What the pushes sum to: the logit less that of `versus`, uncapped"),
        "top_token": (TEXT, "The model's top guess"),
        "top_probability": (DOUBLE, "Its probability"),
        "retokenized": (BOOL, "Whether text and answer, as one, would be cut into other tokens"),
    },
)
ATTRIBUTION = Table(
    "prompts/attribution",
    "Who pushed the answer, and from where.",
    {
        **PROMPT,
        "component": (TEXT, "`head`, `mlp`, `direct` or `bias`"),
        **HEAD,
        "position": (INT, "The source"),
        "attention": (FLOAT, "A head's attention on it, from the last token"),
        "push": (FLOAT, "The direct share of `explained`"),
    },
)
TOKENS = Table(
    "prompts/tokens",
    "How the model cuts each prompt.",
    {
        **PROMPT,
        "part": (TEXT, "`text`, `answer`, `contrast` or `versus`"),
        "position": (INT, "The place in that part"),
        **token("token", "The token there"),
    },
)
CONTRAST_ATTRIBUTION = Table(
    "prompts/contrast_attribution", "The same on each prompt's contrast.", ATTRIBUTION.columns
)
SKIP_TRIGRAM = Table(
    "prompts/skip_trigram",
    "The largest push through a token of the text.",
    {
        **PROMPT,
        **HEAD,
        "source": (TEXT, "That token"),
        "dest": (TEXT, "The text's last token"),
        "out": (TEXT, "The answer's first"),
        "qk": (FLOAT, "The raw QK entry for source and destination"),
        "qk_others": (FLOAT, "The largest for any other token of the text, resting tokens aside"),
        "ov": (FLOAT, "The OV entry for source and output"),
        "ov_rank": (INT, "Its place in the source's row, from 1"),
        "attention": (FLOAT, "The head's real attention on the source"),
        "push": (FLOAT, "Its push through the source"),
        "final_scale": (FLOAT, "What the final norm, and any after attention, divide by"),
        "probability": (DOUBLE, "Of the output"),
        "probability_without": (DOUBLE, "The same, with that one term taken off the logits"),
        "probability_cut": (DOUBLE, "The same, with that attention cut and the later layers run"),
        "stand_ins": (TEXTS, "If over half is left: up to 8 more heads, whose cut there halves it"),
        "probability_all_cut": (DOUBLE, "With those cut as well"),
    },
)
PREDICTIONS = Table(
    "prompts/predictions",
    "The ten likeliest next tokens, the likeliest first.",
    {**PROMPT, **token("token", "The token"), "probability": (DOUBLE, "Its probability")},
)
PARTS = Table(
    "prompts/parts",
    "The embedding, every head and MLP, the strongest neurons, and the biases.",
    {
        **PROMPT,
        "component": (TEXT, "Such as L9H9, MLP10 or MLP10N2326"),
        "kind": (TEXT, "`embedding`, `head`, `mlp`, `neuron`, `biases`, or a changed `stream`"),
        "push": (FLOAT, "Its direct share of `explained`. A neuron's is a part of its MLP's"),
        "effect": (FLOAT, "With its mean in its place, the fall in the log-probability or lead"),
        "exact": (BOOL, "Whether that was run. If not, it is an estimate from gradients"),
        "position": (INT, "Where a head or a neuron matters most, by gradients"),
        "source": (INT, "The position that a head reads there: on the last token, by its push"),
        "attention": (FLOAT, "Its attention on that"),
        "activation": (FLOAT, "A neuron's, at `position`"),
        "raises": (TEXTS, "The tokens that it raises most on the last token, if they stand out"),
        "lowers": (TEXTS, "The same for lowering. Both are empty if it hardly pushes"),
        "answer_rank": (INT, "The answer's place there: 1 is the most raised, -1 the most lowered"),
    },
)
LENS = Table(
    "prompts/lens",
    "What the model would predict if it stopped after each layer.",
    {
        **PROMPT,
        "layer": (INT, "The last that has run"),
        "rank": (INT, "Of the answer's first token, from 1"),
        "probability": (DOUBLE, "Its probability"),
        "tokens": (TEXTS, "The five likeliest"),
    },
)
