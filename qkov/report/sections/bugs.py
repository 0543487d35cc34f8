"""The mistakes that a factored table cannot avoid."""

from typing import Any

import pandas as pd

from qkov.report.gallery import Gallery
from qkov.report.markdown import Values
from qkov.report.sections.trust import with_trust
from qkov.store.run import Run, records


def _outcome(run: Run, rows: pd.DataFrame) -> tuple[Any, Any, list[Any]]:
    """One text's right and wrong answers, and the components most in favour of the right one."""
    right, wrong = records(rows.sort_values("is_right", ascending=False))
    parts = run.table("bugs/repairs")
    parts = parts[(parts["case"] == right.case) & (parts["phrase"] == right.phrase)]
    return right, wrong, records(parts[parts["push"] > 0].nlargest(3, "push"))


def _case(run: Run, rows: pd.DataFrame) -> Values:
    a, b, c, d = records(rows)  # both answers after the first text, then after the second
    return {
        "rows": (a, b, c, d),
        "ratios": [y.push / x.push if x.push else None for x, y in ((a, b), (c, d))],
        "raises_both": min(a.ov, b.ov) > a.ov_median and min(x.push for x in (a, b, c, d)) > 0,
        "outcomes": [_outcome(run, phrase) for _, phrase in rows.groupby("phrase")],
    }


def bugs(run: Run, _: Gallery) -> Values:
    named, found = (with_trust(run, run.table(f"bugs/{name}")) for name in ("named", "found"))
    ordered = found[found["is_mistake"]].sort_values(
        ["rank", "reaches_output", "wrong_probability"]
    )
    worst = ordered.groupby("rank").tail(1)
    reached = worst["reaches_output"].sum()
    worst = worst.sort_values("reaches_output", ascending=False, kind="stable")
    return {
        "cases": [_case(run, rows) for _, rows in named.groupby("case")],
        "found": records(worst),
        "plausible": {rank: records(pairs) for rank, pairs in found.groupby("rank")},
        "reached": reached,
        "metrics": {"bugs_in_output": reached},
    }
