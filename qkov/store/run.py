"""The tables of one finished run, read on demand."""

from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from qkov.circuits.architecture import Architecture
from qkov.store import migration
from qkov.store.parquet import DATA, read_table
from qkov.store.stored import read_stored

NO_ID = -1  # matches no row; pyarrow cannot tell the type of an empty list


class Run:
    def __init__(self, data: Path = DATA) -> None:
        self.data = data
        self._tables: dict[str, pd.DataFrame] = {}
        self._about: dict[str, dict[Any, Any]] = {}

    @cached_property
    def arch(self) -> Architecture:
        return Architecture.load(self.data / "factor")

    @cached_property
    def factors(self) -> dict[str, Any]:
        return read_stored(self.data / "factor/factors.json")

    def table(self, name: str) -> pd.DataFrame:
        """A whole table such as "eigen/heads". One of heads or neurons gains a `name`."""
        if name not in self._tables:
            table = migration.table(name, self.data / f"{name}.parquet")
            # Kept apart, since pandas copies `attrs` whole in every operation on a table.
            self._about[name], table.attrs = table.attrs, {}
            if {"layer", "head"} <= set(table):
                table["name"] = head_names(table)
            elif {"layer", "neuron"} <= set(table):
                table["name"] = neuron_names(table)
            self._tables[name] = table
        return self._tables[name]

    def about(self, name: str) -> dict[Any, Any]:
        """A table's metadata: what made it, and its facts."""
        self.table(name)
        return self._about[name]

    def rows(
        self, name: str, columns: list[str] | None = None, **equal_to: list[int]
    ) -> pd.DataFrame:
        """Part of a table that may be too large to read whole."""
        filters = [(column, "in", values or [NO_ID]) for column, values in equal_to.items()]
        return read_table(self.data / f"{name}.parquet", columns=columns, filters=filters or None)


def head_names(table: pd.DataFrame, prefix: str = "") -> "pd.Series[str]":
    """L9H9 for each row, or null where the row is about no head."""
    layer = table[f"{prefix}layer"].astype("Int64").astype("string")
    head = table[f"{prefix}head"].astype("Int64").astype("string")
    return "L" + layer + "H" + head


def neuron_names(table: pd.DataFrame) -> "pd.Series[str]":
    return "MLP" + table["layer"].astype("string") + "N" + table["neuron"].astype("string")


def records(table: pd.DataFrame) -> list[Any]:
    """Rows whose columns are attributes."""
    return list(table.itertuples(index=False))
