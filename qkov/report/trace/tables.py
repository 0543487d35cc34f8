"""One prompt's rows of the tables of traces."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import pandas as pd

from qkov.report.ordering import strongest_first

LEAST_SHARE = 0.1  # of the drop, for an MLP or a neuron to be shown


class TraceTables(NamedTuple):
    """By their names within prompts/."""

    trace: pd.DataFrame
    words: pd.DataFrame
    steps: pd.DataFrame
    trace_mlps: pd.DataFrame
    trace_neurons: pd.DataFrame

    @property
    def summary(self) -> SimpleNamespace:
        """The one row of `trace`."""
        row: Any = self.trace.iloc[0].to_dict()
        return SimpleNamespace(**row)

    @property
    def earlier_words(self) -> pd.DataFrame:
        """Those that were run, less the last word, from the largest drop down."""
        words = self.words
        earlier = words[words["exact"] & (words["end"] < len(self.summary.tokens))]
        return earlier.sort_values("drop", ascending=False, kind="stable")

    @property
    def mattering(self) -> pd.DataFrame:
        """The MLPs and neurons that were run and have a clear share, the strongest first."""
        rows = pd.concat([self.trace_mlps, self.trace_neurons], ignore_index=True)
        return strongest_first(rows[rows["exact"] & (rows["share"].abs() >= LEAST_SHARE)], "share")

    @property
    def shades(self) -> "pd.Series[float]":
        """Each word's, from -1 to 1. The last word's drop is often far the largest, and is cut."""
        full = max([2 * self.summary.least_drop, *self.earlier_words["drop"].abs()])
        shades: pd.Series[float] = self.words["drop"].fillna(0) / full
        return shades.clip(-1, 1)


TRACE_TABLES = tuple(f"prompts/{name}" for name in TraceTables._fields)


def stored_traces(read: Callable[[str], pd.DataFrame]) -> dict[str, TraceTables]:
    """By prompt. `read` gives a run's table by its name."""
    tables = list(map(read, TRACE_TABLES))
    return {
        prompt: TraceTables(*(rows[rows["prompt"] == prompt] for rows in tables))
        for prompt in tables[0]["prompt"]
    }
