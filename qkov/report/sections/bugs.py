"""The mistakes that a factored table cannot avoid."""

import pandas as pd

from qkov.report.gallery import Gallery
from qkov.report.markdown import Values
from qkov.report.ordering import highest_first
from qkov.report.reliability import with_trust
from qkov.store.run import Run, records

HELPERS = 3  # components named as being in favour of the right answer


def _outcome(run: Run, answers: pd.DataFrame) -> tuple[object, object, list[object]]:
    """One text's right and wrong answers, and the components most in favour of the right one."""
    right, wrong = records(highest_first(answers, "is_right"))
    pushes = run.table("bugs/repairs")
    pushes = pushes[(pushes["case"] == right.case) & (pushes["phrase"] == right.phrase)]
    helpers = pushes[pushes["push"] > 0].nlargest(HELPERS, "push")
    return right, wrong, records(helpers)


def _push_ratio(answers: pd.DataFrame) -> float | None:
    """After one text, the push on the second answer over that on the first."""
    first, second = records(answers)
    return second.push / first.push if first.push else None


def _case(run: Run, rows: pd.DataFrame) -> Values:
    """`rows` has both answers after the first text, and then both after the second."""
    texts = [answers for _, answers in rows.groupby("phrase")]
    first, second = records(texts[0])
    table_raises_both = min(first.ov, second.ov) > first.ov_median
    return {
        "rows": records(rows),
        "ratios": [_push_ratio(answers) for answers in texts],
        "raises_both": table_raises_both and (rows["push"] > 0).all(),
        "outcomes": [_outcome(run, answers) for answers in texts],
    }


def _worst_mistakes(crossings: pd.DataFrame) -> pd.DataFrame:
    """One for each bug. Those that reach the model's output come first."""
    mistakes = crossings[crossings["is_mistake"]]
    worst_last = mistakes.sort_values(["rank", "reaches_output", "wrong_probability"])
    return highest_first(worst_last.groupby("rank").tail(1), "reaches_output")


def bugs(run: Run, _: Gallery) -> Values:
    named = with_trust(run, run.table("bugs/named"))
    crossings = with_trust(run, run.table("bugs/found"))
    worst = _worst_mistakes(crossings)
    reached = worst["reaches_output"].sum()
    return {
        "cases": [_case(run, rows) for _, rows in named.groupby("case")],
        "mistakes": records(worst),
        "plausible": {rank: records(pairs) for rank, pairs in crossings.groupby("rank")},
        "reached": reached,
        "metrics": {"bugs_in_output": reached},
    }
