"""Declaring a table once: its columns, their types and what they mean."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from qkov.circuits.arrays import Array, as_numpy

INT = pa.int32()
LONG = pa.int64()
FLOAT = pa.float32()
DOUBLE = pa.float64()
TEXT = pa.string()
TEXTS = pa.list_(TEXT)
FLOATS = pa.list_(FLOAT)
BOOL = pa.bool_()
LABEL = pa.dictionary(INT, TEXT)  # quicker to write, and read back as text
Columns = dict[str, tuple[pa.DataType, str]]  # each one's type and meaning, by name

HEAD: Columns = {"layer": (INT, "The head's layer"), "head": (INT, "Its place in the layer")}
PAIR: Columns = {
    "from_layer": (INT, "The earlier head's layer"),
    "from_head": (INT, "Its place in the layer"),
    "to_layer": (INT, "The later head's layer"),
    "to_head": (INT, "Its place in the layer"),
}
ENTRIES: Columns = {
    "source_id": (INT, "The id of `source`"),
    "source": (LABEL, "The token that is read"),
    "rank": (INT, "The entry's place in the source's row, from 1"),
    "token_id": (INT, "The id of `token`"),
    "token": (LABEL, "The destination in a QK table, and otherwise the output"),
    "score": (FLOAT, "The entry, under the table's ranking"),
}


def token(name: str, meaning: str) -> Columns:
    """The two columns that name a token."""
    return {f"{name}_id": (INT, f"The id of `{name}`"), name: (TEXT, meaning)}


class Table:
    """`scores` names the columns that rate a head, which runs are compared by."""

    def __init__(self, name: str, about: str, columns: Columns, scores: Iterable[str] = ()) -> None:
        self.name = name
        self.about = about
        self.columns = columns
        self.scores = tuple(scores)
        self.schema = pa.schema([(column, kind) for column, (kind, _) in columns.items()])

    def rows(self, data: Any = (), **facts: object) -> "Rows":
        """From a DataFrame, a mapping of columns or a list of rows. NaN becomes null.

        `facts` are about the whole table, and are stored in its metadata.
        """
        if not isinstance(data, Mapping):
            data = pd.DataFrame(data) if len(data) else dict.fromkeys(self.columns, ())
        arrays = [_column(data[field.name], field.type) for field in self.schema]
        return Rows(self, pa.Table.from_arrays(arrays, schema=self.schema), facts)


class Rows(NamedTuple):
    """What an analysis yields. A table too large to hold comes in several parts."""

    table: Table
    data: pa.Table
    facts: dict[str, object]


def _column(values: Array, kind: pa.DataType) -> pa.Array:
    values = as_numpy(values) if hasattr(values, "numpy") else values
    return pa.array(values, from_pandas=True).cast(kind)


def long_form(*axes: str, **arrays: Array) -> dict[str, Array]:
    """Columns for arrays of one shape: a row for each entry, with its index on each axis."""
    shape = tuple(next(iter(arrays.values())).shape)
    indices = np.indices(shape).reshape(len(axes), -1)
    index_columns = dict(zip(axes, indices, strict=True))
    value_columns = {name: as_numpy(array).ravel() for name, array in arrays.items()}
    return index_columns | value_columns


def labelled(labels: pa.Array, ids: Array) -> pa.Array:
    """Each label that is used, once, so that Parquet has no strings to hash."""
    is_used = np.zeros(len(labels), bool)
    is_used[ids] = True
    place_among_used = is_used.cumsum(dtype=np.int32) - 1
    return pa.DictionaryArray.from_arrays(place_among_used[ids], labels.filter(is_used))


def entries(
    labels: pa.Array, sources: Array, scores: Array, ids: Array, **same: int
) -> dict[str, Array]:
    """The ENTRIES columns for top-k rows, after columns that are the `same` in all of them."""
    n_sources, k = scores.shape
    source_ids = np.repeat(as_numpy(sources), k)
    token_ids = as_numpy(ids).ravel()
    return {
        **{name: np.full(n_sources * k, value, np.int32) for name, value in same.items()},
        "source_id": source_ids,
        "source": labelled(labels, source_ids),
        "rank": np.tile(np.arange(1, k + 1, dtype=np.int32), n_sources),
        "token_id": token_ids,
        "token": labelled(labels, token_ids),
        "score": as_numpy(scores).ravel(),
    }
