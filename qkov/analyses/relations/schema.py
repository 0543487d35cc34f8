from qkov.store.table import BOOL, FLOAT, HEAD, TEXT, Table

RELATION = {"relation": (TEXT, "The pairs file, without its ending")}
HEADS = Table(
    "relations/heads",
    "How well each OV circuit maps each relation.",
    {
        **RELATION,
        **HEAD,
        "accuracy": (
            FLOAT,
            "The share of sources whose own output is the largest of the relation's",
        ),
        "reversed": (FLOAT, "The same, with the pairs turned round"),
        "margin": (
            FLOAT,
            "How far a source raises its own output above the mean source, on average",
        ),
        "chance": (FLOAT, "The accuracy of a guess"),
        "verdict": (TEXT, "`one way` or `both ways` for a clear result, and otherwise null"),
        "doubt": (TEXT, "With no verdict, the reason"),
    },
)
PAIRS = Table(
    "relations/pairs",
    "Every pair, and what the best head makes of it.",
    {
        **RELATION,
        "source": (TEXT, "The first word, after a space"),
        "out": (TEXT, "The second"),
        "used": (BOOL, "False if either is several tokens, or too few pairs are left"),
        "guess": (TEXT, "The output that the relation's best head raises most for this source"),
    },
)
GUESSES = Table(
    "relations/guesses",
    "What each of a relation's three best heads makes of every source.",
    {
        **RELATION,
        **HEAD,
        "source": (TEXT, "The first word, after a space"),
        "guess": (TEXT, "The relation's output that this head raises most for it"),
    },
)
