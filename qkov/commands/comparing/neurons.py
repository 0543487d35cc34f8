"""How far tables describe each layer's neurons, in either run."""

import pandas as pd

from qkov.commands.comparing.heads import LEAST_MOVE
from qkov.commands.comparing.snapshot import Snapshot

LAYERS = "neurons/layers"
COLUMNS = ["trusted", "median_trust"]


def trust_by_layer(a: Snapshot, b: Snapshot) -> pd.DataFrame:
    """Each of COLUMNS with the endings _a and _b. It has no rows if nothing moved."""
    if not (a.has(LAYERS) and b.has(LAYERS)):
        return pd.DataFrame()
    in_a, in_b = (run.table(LAYERS).set_index("layer")[COLUMNS] for run in (a, b))
    is_same = ((in_a - in_b).abs() < LEAST_MOVE).all(axis=None)
    both = in_a.add_suffix("_a").join(in_b.add_suffix("_b"), how="outer").reset_index()
    return both[:0] if is_same else both
