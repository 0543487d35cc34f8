from qkov.store.table import DOUBLE, FLOAT, HEAD, INT, PAIR, Table

GAIN = {
    "gain": (DOUBLE, "The fall in loss that it brings"),
    "gain_error": (DOUBLE, "Its standard error over the windows"),
    "bos_gain": (DOUBLE, "The part from paths that start at BOS"),
}
ORDERS = Table(
    "paths/orders",
    "Loss by path order, in attention-only models.",
    {
        "order": (INT, "The most heads on a path"),
        "loss": (DOUBLE, "With those paths alone"),
        "loss_error": (DOUBLE, "Its standard error over the windows"),
        "model_loss": (DOUBLE, "The model's own"),
        **GAIN,
    },
)
HEADS = Table("paths/heads", "Each head's share of order 1.", HEAD | GAIN)
VIRTUAL_HEADS = Table("paths/virtual_heads", "Each pair's share of order 2.", PAIR | GAIN)
TRUST = Table(
    "paths/trust",
    "How far the raw tables hold in the running model.",
    {
        **HEAD,
        "qk_trust": (FLOAT, "The QK table's correlation with real attention"),
        "ov_trust": (FLOAT, "The OV table's correlation with real pushes"),
    },
    scores=("qk_trust", "ov_trust"),
)
