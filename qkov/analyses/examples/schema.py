from qkov.store.table import ENTRIES, HEAD, INT, TEXT, Table, token

QK = Table("examples/qk", "Your tokens' top destinations, in every head.", HEAD | ENTRIES)
OV = Table("examples/ov", "Your tokens' top outputs, in every head.", HEAD | ENTRIES)
TOKENS = Table(
    "examples/tokens",
    "How the model cuts your tokens.",
    {
        "text": (TEXT, "An item of `examples.tokens`"),
        "piece": (INT, "The piece's place in it"),
        **token("source", "The piece"),
    },
)
