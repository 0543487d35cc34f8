"""Tables and numbers as values that JSON can hold."""

import json
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from qkov.store.run import Run


def rounded(values: ArrayLike, digits: int) -> Any:
    """Nested lists of short floats, with None for what is missing or infinite."""
    numbers = np.asarray(values, dtype=np.float64).round(digits)
    return np.where(np.isfinite(numbers), numbers.astype(object), np.array(None)).tolist()


def plain(table: pd.DataFrame) -> list[dict[Any, Any]]:
    """A mapping for each row, with None for what is missing or infinite."""
    table = table.replace([np.inf, -np.inf], np.nan)
    return table.astype(object).where(table.notna(), None).to_dict("records")


def by_head(run: Run, name: str) -> dict[str, Any]:
    """Each head's part of a table, as a mapping from column to array."""
    table = run.table(name)
    columns = {column: table[column].to_numpy() for column in table.columns}
    return {
        str(head): {column: values[rows] for column, values in columns.items()}
        for head, rows in table.groupby("name").indices.items()
    }


def script(name: str, value: Any) -> bytes:
    """In ASCII, so that it reads the same whatever encoding a browser assumes."""
    text = json.dumps(value, separators=(",", ":"), allow_nan=False)
    return f'receive("{name}",{text});\n'.encode()
