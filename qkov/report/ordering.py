"""Sorting rows so that ties keep their order, and the same tables always give the same page."""

import pandas as pd


def highest_first(rows: pd.DataFrame, *columns: str) -> pd.DataFrame:
    return rows.sort_values(list(columns), ascending=False, kind="stable")


def strongest_first(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """By size, whatever the sign."""
    return rows.sort_values(column, key=abs, ascending=False, kind="stable")
