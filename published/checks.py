"""What a published figure is, and the ways to read one off a finished run."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pandas as pd

from qkov.store.run import Run

Value = float | list[str]  # a number, or tokens in order
Measure = Callable[[Run], Value]


@dataclass(frozen=True)
class Figure:
    """With no tolerance the values must be equal. Some figures cannot be judged at all."""

    name: str
    expected: Value
    measure: Measure
    tolerance: float = 0
    judged: bool = True

    def verdict(self, measured: Value) -> str:
        if not self.judged:
            return "shown"
        if isinstance(measured, list) or isinstance(self.expected, list):
            agrees = measured == self.expected
        else:
            agrees = abs(measured - self.expected) <= self.tolerance
        return "pass" if agrees else "FAIL"


@dataclass(frozen=True)
class Experiment:
    model: str
    stages: list[str]  # after fetch and factor
    figures: list[Figure]
    params: dict[str, dict[str, object]] = field(default_factory=dict)


def cell(table: str, column: str, **where: str | int) -> Measure:
    """One value, or the sum of several."""

    def measure(run: Run) -> float:
        values: list[float] = select(run, table, **where)[column].tolist()
        return sum(values) if values else float("nan")

    return measure


def select(run: Run, table: str, **where: str | int) -> pd.DataFrame:
    rows = run.table(table)
    for column, value in where.items():
        rows = rows[rows[column].eq(value).fillna(False)]
    return rows


def top_tokens(side: str, head: str, source: str, expected: list[str]) -> Figure:
    def measure(run: Run) -> list[str]:
        rows = select(run, f"examples/{side}", name=head, source=source)
        return list(rows["token"].head(len(expected)))

    return Figure(f"{head} {source!r} top {side.upper()}", expected, measure)


def within_1_percent(name: str, expected: float, measure: Measure, last_digit: float) -> Figure:
    """The article's norm differs slightly from the model's, and its figures are rounded."""
    return Figure(name, expected, measure, tolerance=abs(expected) / 100 + last_digit / 2)
