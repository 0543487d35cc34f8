from qkov.store.table import BOOL, ENTRIES, FLOAT, HEAD, INT, TEXT, Table

ATTENTION = Table(
    "positional/attention",
    "Attention by distance.",
    {
        **HEAD,
        "basis": (TEXT, "`weights`, from positions alone, or `text`"),
        "distance": (INT, "Tokens back"),
        "attention": (FLOAT, "Attention at that distance"),
    },
)
HEADS = Table(
    "positional/heads",
    "Which heads stay near.",
    {
        **HEAD,
        "near_weights": (FLOAT, "Attention on the last three tokens, from positions alone"),
        "near_text": (FLOAT, "The same, on the corpus"),
        "bos_attention": (FLOAT, "Mean attention on BOS and other resting tokens"),
        "is_positional": (BOOL, "Whether both reach their thresholds"),
    },
    scores=("near_weights", "near_text"),
)
WRITES = Table("positional/writes", "Positional heads' outputs for common words.", HEAD | ENTRIES)
