"""How a prompt's trace changed: its words' drops, its sentence and its steps."""

from dataclasses import dataclass

import pandas as pd

from qkov.report.trace.sentence import sentence
from qkov.report.trace.tables import TraceTables
from qkov.store.run import records

# Less may be chance, since a drop is a mean over a few drawn words. It is of the least traced drop.
LEAST_MOVE = 0.5


@dataclass(frozen=True)
class TraceChange:
    a: str  # each run's sentence
    b: str
    words: pd.DataFrame  # word, a, b: the drops that moved, the largest move first
    steps: pd.DataFrame  # component, a, b: what a head does in each, where that differs


def _drops(trace: TraceTables) -> "pd.Series[float]":
    """By word, and by which of its copies it is."""
    words = trace.words[trace.words["exact"]]
    return words.assign(copy=words.groupby("word").cumcount()).set_index(["word", "copy"])["drop"]


def _moved_words(a: TraceTables, b: TraceTables) -> pd.DataFrame:
    drops = pd.DataFrame({"a": _drops(a), "b": _drops(b)}).reset_index()
    drops["moved"] = (drops["b"].fillna(0) - drops["a"].fillna(0)).abs()
    moved: pd.DataFrame = drops[drops["moved"] >= LEAST_MOVE * a.summary.least_drop]
    return moved.sort_values("moved", ascending=False, kind="stable")


def _steps(trace: TraceTables) -> dict[str, list[tuple[str, str]]]:
    """By head: each token that it stands on, with the one that it reads."""
    tokens = trace.summary.tokens
    steps: dict[str, list[tuple[str, str]]] = {}
    for step in records(trace.steps[trace.steps["in_trace"]]):
        steps.setdefault(step.component, []).append((tokens[step.position], tokens[step.source]))
    return steps


def _changed_steps(a: TraceTables, b: TraceTables) -> pd.DataFrame:
    in_a, in_b = _steps(a), _steps(b)
    rows = [(head, in_a.get(head, []), in_b.get(head, [])) for head in in_a | in_b]
    changed = [(head, old, new) for head, old, new in rows if set(old) != set(new)]
    return pd.DataFrame(changed, columns=["component", "a", "b"])


def trace_change(
    a: TraceTables | None, b: TraceTables | None, heads_correspond: bool
) -> TraceChange | None:
    """None unless both runs traced the prompt, and the traces differ."""
    if a is None or b is None:
        return None
    steps = _changed_steps(a, b) if heads_correspond else pd.DataFrame()
    change = TraceChange(sentence(a), sentence(b), _moved_words(a, b), steps)
    return None if change.a == change.b and change.words.empty and steps.empty else change
