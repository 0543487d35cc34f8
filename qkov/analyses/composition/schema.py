from qkov.store.table import FLOAT, PAIR, TEXT, Table

SCORES = Table(
    "composition/scores",
    "How well two heads line up in the weights.",
    {
        "kind": (TEXT, "What the later head reads with: Q, K or V"),
        **PAIR,
        "score": (FLOAT, "The composition score"),
        "baseline": (FLOAT, "Its mean between random heads"),
    },
)
