"""How well each head's tables predict what it does."""

import pandas as pd

from qkov.core.run import Run
from qkov.report.figures.heads import trust_map
from qkov.report.gallery import Gallery
from qkov.report.markdown import Values

GOOD = 0.5


def with_trust(run: Run, rows: pd.DataFrame) -> pd.DataFrame:
    """Adds the `qk_trust` and `ov_trust` of each row's head."""
    heads = run.table("paths/trust").set_index("name")
    return rows.join(heads[["qk_trust", "ov_trust"]], on="name")


def trust(run: Run, gallery: Gallery) -> Values:
    heads = run.table("paths/trust")
    return {
        "good": GOOD,
        "heads": len(heads),
        "good_qk": (heads["qk_trust"] >= GOOD).sum(),
        "good_ov": (heads["ov_trust"] >= GOOD).sum(),
        "figure": gallery.add("trust", trust_map, heads),
        "metrics": {"qk_trust": heads["qk_trust"].mean(), "ov_trust": heads["ov_trust"].mean()},
    }
