from qkov.store.table import ENTRIES, HEAD, Table

OV = Table(
    "tokens/ov",
    "Every token's top outputs, in the heads that write most for it or whose sentence quotes it. "
    "A head that suppresses has its most negative outputs instead, and also has them for the "
    "200 commonest words.",
    HEAD | ENTRIES,
)
QK = Table(
    "tokens/qk",
    "The top destinations for the same heads and sources, by lift in a model with MLPs.",
    HEAD | ENTRIES,
)
