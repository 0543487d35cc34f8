"""Tables and numbers as values that JSON can hold."""

import json
from collections.abc import Hashable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from qkov.report.tokens import visible

Record = dict[Hashable, object]  # becomes one object in JavaScript


def rounded(values: ArrayLike, digits: int) -> list[object]:
    """Nested lists of short floats, with None for what is missing or infinite."""
    numbers = np.asarray(values, dtype=np.float64).round(digits)
    is_finite = np.isfinite(numbers)
    if not is_finite.all():
        numbers = np.where(is_finite, numbers, np.array(None))
    lists: list[object] = numbers.tolist()
    return lists


def plain(table: pd.DataFrame) -> list[Record]:
    """A mapping for each row, with None for what is missing or infinite."""
    table = table.replace([np.inf, -np.inf], np.nan)
    return table.astype(object).where(table.notna(), None).to_dict("records")


def with_visible(table: pd.DataFrame, *text_columns: str) -> list[Record]:
    """The rows, with the sentences in these columns as the report shows them."""
    rows = plain(table)
    for row in rows:
        for column in text_columns:
            row[column] = visible(str(row[column] or ""), spaces=False)
    return rows


def script(name: str, value: object) -> bytes:
    """In ASCII, so that it reads the same whatever encoding a browser assumes."""
    text = json.dumps(value, separators=(",", ":"), allow_nan=False, check_circular=False)
    return f'receive("{name}",{text});\n'.encode()
