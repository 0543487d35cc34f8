"""Tables and numbers as values that JSON can hold."""

import json
import math
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from qkov.report.tokens import visible

JsObject = dict[Any, object]  # becomes one object in JavaScript


def rounded(values: ArrayLike, digits: int) -> list[Any]:
    """Nested lists of short floats, with None for what is missing or infinite."""
    numbers = np.asarray(values, dtype=np.float64).round(digits)
    is_finite = np.isfinite(numbers)
    if not is_finite.all():
        numbers = np.where(is_finite, numbers, np.array(None))
    lists: list[Any] = numbers.tolist()
    return lists


def _plain(cell: object) -> object:
    if isinstance(cell, np.ndarray | np.generic):
        cell = cell.tolist()
    return None if cell is pd.NA or (isinstance(cell, float) and not math.isfinite(cell)) else cell


def plain(table: pd.DataFrame) -> list[JsObject]:
    """A mapping for each row, with None for what is missing or infinite."""
    columns = list(table)
    return [dict(zip(columns, map(_plain, row), strict=True)) for row in table.to_numpy(object)]


def with_visible(table: pd.DataFrame, *text_columns: str) -> list[JsObject]:
    """The rows, with the sentences in these columns as the report shows them."""
    rows = plain(table)
    for row in rows:
        for column in text_columns:
            row[column] = visible(str(row[column] or ""), spaces=False)
    return rows


def script(name: str, value: object) -> bytes:
    """In ASCII, so that it reads the same whatever encoding a browser assumes.

    It has no "<", which could end the script when it stands inside a page.
    """
    text = json.dumps(value, separators=(",", ":"), allow_nan=False, check_circular=False)
    text = text.replace("<", "\\u003c")
    return f'receive("{name}",{text});\n'.encode()
