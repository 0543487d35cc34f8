from qkov.store.table import BOOL, DOUBLE, FLOAT, HEAD, INT, TEXT, TEXTS, Table, token

PROMPT = {"prompt": (TEXT, "The prompt's name")}
SUMMARY = Table(
    "prompts/summary",
    "What the model makes of each prompt.",
    {
        **PROMPT,
        "text": (TEXT, "As given. Each message of a chat is a line, after its role"),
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
        "part": (
            TEXT,
            "`text`, `answer`, `contrast` or `versus`. A set is `answers` or `rivals`. `template` "
            "repeats the tokens of `text` that a chat's template wrote",
        ),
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

SPAN = {
    "start": (INT, "Its first token's position"),
    "end": (INT, "One past its last"),
    "drop": (FLOAT, "The mean fall in the answer's log-odds, or its lead, when it is replaced"),
}
WRITTEN = {
    "raises": (TEXTS, "On the last token: the tokens that it raises most, if they stand out"),
    "lowers": (TEXTS, "The same for lowering"),
    "answer_rank": PARTS.columns["answer_rank"],
}
WORDS = Table(
    "prompts/words",
    "Each word of a prompt, and how far the answer rests on it.",
    {
        **PROMPT,
        "word": (TEXT, "A word, a number or a mark, with any space before it"),
        **SPAN,
        "exact": (BOOL, "Whether it was run. If not, `drop` is an estimate from gradients"),
        "replacements": (TEXTS, "The words that were put in its place, the most fluent first"),
    },
)
TRACE = Table(
    "prompts/trace",
    "The word of each prompt that was traced, and how well a few heads carry it.",
    {
        **PROMPT,
        "tokens": (TEXTS, "The text's"),
        "answer": (TEXTS, "The answer's first token, or a set of answers"),
        "versus": (TEXTS, "The same for `versus`"),
        "target": (TEXT, "In Python, a neuron whose activation is traced in place of an answer"),
        "value": (FLOAT, "The answer's log-odds, its lead or that activation, on the text"),
        "least_drop": (FLOAT, "From which a word is traced"),
        "word": (TEXT, "The word or span"),
        "chosen": (BOOL, "Whether you chose it or its replacements"),
        **SPAN,
        "replacements": (TEXTS, "The words that were put in its place, those held out first"),
        "replaced_tokens": (TEXTS, "The tokens of the first of those"),
        "verdict": (TEXT, "`carried`, `no few heads`, `no word`, `unsteady` or `last word`"),
        "steps": (INT, "The fewest of the ranking that keep 0.9, or else all 16"),
        "kept": (FLOAT, "The share of the drop that those give"),
        "left": (FLOAT, "The share that remains when they alone are taken from a replacement"),
        "searched": (INT, "The replacements that the steps were ranked on"),
        "held_out": (INT, "Others, which give every share. With none, the same ones do"),
    },
)
STEPS = Table(
    "prompts/steps",
    "The best 16 steps of each trace. A step is a head at a position after the word.",
    {
        **PROMPT,
        "rank": (INT, "From 1"),
        "component": (TEXT, "The head, such as L9H8"),
        "position": (INT, "Where it stands"),
        "source": (INT, "The position from which most of the change in its output comes"),
        "attention": (FLOAT, "Its attention on that, in the text"),
        "share": (
            FLOAT,
            "What the trace's `kept` loses without it. For a later step, what it adds",
        ),
        "kept": (FLOAT, "The share of the drop that the steps give, up to this one"),
        "in_trace": (BOOL, "Whether the trace has it. None does unless the verdict is `carried`"),
        **WRITTEN,
    },
)
TRACE_MLPS = Table(
    "prompts/trace_mlps",
    "The six MLPs, each at one position, that the traced word acts through most by gradients.",
    {
        **PROMPT,
        "component": (TEXT, "Its name"),
        "position": (INT, "From the word on"),
        "share": (FLOAT, "Of the drop, which is lost when it alone is taken from a replacement"),
        "exact": (BOOL, "Whether that was run. If not, it is an estimate from gradients"),
    },
)
TRACE_NEURONS = Table(
    "prompts/trace_neurons",
    "The same for six neurons. Their tokens are those of a positive activation.",
    {
        **TRACE_MLPS.columns,
        "activation": (FLOAT, "There, in the text"),
        "replaced_activation": (FLOAT, "Its mean there in the replacements"),
        **WRITTEN,
    },
)
