from qkov.store.table import BOOL, FLOAT, HEAD, INT, PAIR, TEXT, Table, token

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
        "favours": (TEXT, "The kind of token that it seeks out, or null"),
        "effect": (FLOAT, "The KL divergence of the predictions when its output is its mean"),
        "exact": (BOOL, "Whether `effect` is from a real ablation, and not `effect_estimate`"),
        "effect_estimate": (FLOAT, "The same from gradients, to second order"),
        "direct_share": (FLOAT, "How much of the effect passes straight to the logits, up to 1"),
    },
    scores=("trust_position", "trust_token", "trust", "effect", "direct_share"),
)
SUBSTITUTION = Table(
    "describe/substitution",
    "The model, with descriptions in place of patterns.",
    {
        "terms": (
            TEXT,
            "The last rung used: `position`, `token` or `previous token`. Or `passing`: all three, "
            "and where this run's passing long streams are",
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
