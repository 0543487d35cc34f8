from qkov.store.table import BOOL, FLOAT, HEAD, INT, PAIR, TEXT, TEXTS, Table, token

HEADS = Table(
    "describe/heads",
    "How well each head is described, and how much it matters. Null if the corpus is too small.",
    {
        **HEAD,
        "trust_position": (FLOAT, "Trust in the description from positions, on held-out text"),
        "trust_token": (FLOAT, "With the destination and the source as well"),
        "trust": (FLOAT, "With the token before each as well: the whole description"),
        "divergence": (FLOAT, "The KL divergence of the real pattern from the described one"),
        "on_copies": (
            FLOAT,
            "Attention on earlier copies of the current token, where there are any",
        ),
        "on_resting": (FLOAT, "Its attention on resting tokens, in held-out text"),
        "on_current": (FLOAT, "Of the rest, the share on the current token"),
        "on_previous": (FLOAT, "On the one before"),
        "on_last_three": (FLOAT, "On those two and one more"),
        "row_trust": (FLOAT, "Whether reading a source moves the logits as its OV row says"),
        "tried_word": (
            TEXT,
            "The common word with the strongest OV row, which it was made to read",
        ),
        "raises": (TEXTS, "The outputs that rose clearly then, and stand out in that row too"),
        "lowers": (TEXTS, "Or those that fell, if the row's largest entry is negative"),
        "favours": (TEXT, "The kind of token that it seeks out, or null"),
        "effect": (FLOAT, "The KL divergence of the predictions when its output is its mean"),
        "exact": (BOOL, "Whether `effect` is from a real ablation, and not `effect_estimate`"),
        "effect_estimate": (FLOAT, "The same from gradients, to second order"),
        "direct_share": (FLOAT, "How much of the effect passes straight to the logits, up to 1"),
    },
    scores=("trust_position", "trust_token", "trust", "row_trust", "effect", "direct_share"),
)
SUBSTITUTION = Table(
    "describe/substitution",
    "The model, with descriptions in place of patterns, of values or of both.",
    {
        "terms": (
            TEXT,
            "The last rung used: `position`, `token` or `previous token`. Or `passing`: all three, "
            "and where this run's passing long streams are. Or `values`, with the real "
            "patterns, or `whole heads`",
        ),
        "heads": (INT, "How many heads were replaced, the best described first"),
        "loss": (FLOAT, "On held-out text"),
        "model_loss": (FLOAT, "The untouched model's, on the same text"),
        "long_streams": (FLOAT, "The share of tokens whose stream wrongly becomes a resting one"),
        "spared": (
            TEXT,
            "In a last row, if any: the heads that decide which tokens rest",
        ),
    },
)
LINKS = Table(
    "describe/links",
    "How much of what a head reads on text comes from an earlier one.",
    {
        "kind": (TEXT, "What the later head reads with: Q, K or V"),
        **PAIR,
        "share": (FLOAT, "Of the variance of its scores (Q, K) or values (V)"),
    },
)
EXAMPLES = Table(
    "describe/examples",
    "Skip-trigrams at work in the corpus, best first.",
    {
        **HEAD,
        **token("source", "The token that is read"),
        **token("dest", "The token that the head stands on"),
        **token("out", "The token that really came next"),
        "count": (INT, "How often this source was the head's most helpful one there"),
        "gain": (FLOAT, "The mean first-order rise in the log-probability of `out`"),
        "attention": (FLOAT, "On the source, in the passage"),
        "text": (TEXT, "The passage where it helped most, from before the source to `out`"),
    },
)
SAMPLED_EXAMPLES = Table(
    "describe/sampled_examples",
    "Skip-trigrams at work in text that the model wrote, which the report may quote.",
    EXAMPLES.columns,
)
PASSAGES = Table(
    "describe/passages",
    "Held-out passages where a head attends most to one token.",
    {
        **HEAD,
        "rank": (INT, "The passage's place, from 1"),
        "position": (INT, "The place in the passage, which ends at the destination"),
        **token("token", "The token there"),
        "resting": (BOOL, "Whether it is a resting token"),
        "attention": (FLOAT, "The real attention on it"),
        "described": (FLOAT, "The description's"),
    },
)
TYPICAL_PASSAGES = Table(
    "describe/typical_passages",
    "The same, at the median destination of a middling window, among those that do not rest.",
    PASSAGES.columns,
)
RULES = Table(
    "describe/rules",
    "Up to three for each head, chosen on the fitted text. The numbers are from the held-out text.",
    {
        **HEAD,
        "text": (TEXT, "The rule. A class of tokens is shown by its commonest members"),
        "example": (
            TEXTS,
            "A destination and the source that it read, in text that the model wrote",
        ),
        "attention": (FLOAT, "On its sources, from its destinations, resting tokens aside"),
        "baseline": (FLOAT, "What distance alone would give them"),
        "queries": (INT, "Its destinations that had such a source in view"),
        "covers": (FLOAT, "Its share of all the head's attention, resting tokens aside"),
        "holds": (BOOL, "Whether `attention` reaches 0.15 and twice `baseline`, over 20 queries"),
    },
)
WINDOWS = Table(
    "describe/windows",
    "The text that heads and neurons are described on.",
    {
        "window": (INT, "From 0"),
        "position": (INT, "The place in it"),
        "token_id": (INT, "The token there"),
        "part": (TEXT, "`fitted` or `held out` of the corpus, or `written` by the model"),
    },
)
DETAILS = (
    WINDOWS,
    SUBSTITUTION,
    LINKS,
    EXAMPLES,
    SAMPLED_EXAMPLES,
    PASSAGES,
    TYPICAL_PASSAGES,
    RULES,
)
