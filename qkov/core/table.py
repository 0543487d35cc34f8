"""Parquet tables that say what made them."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from qkov.core.atomic import replacing
from qkov.core.errors import QkovError

FORMAT_VERSION = 1
TYPES = {
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "text": pa.string(),
    "label": pa.dictionary(pa.int32(), pa.string()),  # quicker to write, and read back as text
    "bool": pa.bool_(),
}
Origin = Mapping[str, Any]  # the model and the parameters, and any facts about the table


def schema_of(columns: str, origin: Origin) -> pa.Schema:
    """From "layer:int score:float". A stated schema gives an empty table its columns too."""
    fields = [(name, TYPES[kind]) for name, kind in (one.split(":") for one in columns.split())]
    about = json.dumps({"format_version": FORMAT_VERSION, **origin}, sort_keys=True)
    return pa.schema(fields, metadata={"qkov": about})


@contextmanager
def streaming(path: Path, columns: str, origin: Origin) -> Iterator[Callable[[Any], None]]:
    """Give a function that appends a row group, from a mapping of columns or a DataFrame."""
    schema = schema_of(columns, origin)
    labels = [one.name for one in schema if one.type == TYPES["label"]]
    options = {
        "compression": "zstd",
        "store_schema": False,  # or pandas would read labels as categories
        "use_dictionary": [*labels, "layer", "head", "rank"],
        "dictionary_pagesize_limit": 2**24,
        "write_statistics": [one.name for one in schema if pa.types.is_integer(one.type)],
    }
    with replacing(path) as partial, pq.ParquetWriter(partial, schema, **options) as out:
        out.add_key_value_metadata(schema.metadata)

        def append(data: Any) -> None:
            arrays = [pa.array(data[one.name], from_pandas=True).cast(one.type) for one in schema]
            out.write_table(pa.Table.from_arrays(arrays, schema=schema))

        yield append


def write_table(path: Path, columns: str, rows: Any, origin: Origin) -> None:
    """Write a tuple of columns, or anything that makes a DataFrame. NaN is stored as null."""
    if isinstance(rows, tuple):
        names = schema_of(columns, origin).names
        rows = {
            name: np.asarray(v) if hasattr(v, "numpy") else v
            for name, v in zip(names, rows, strict=True)
        }
    frame = pd.DataFrame(rows)
    with streaming(path, columns, origin) as append:
        if len(frame):
            append(frame)


def read_origin(source: Path) -> dict[str, Any]:
    origin: dict[str, Any] = json.loads(pq.read_schema(source).metadata[b"qkov"])
    if origin["format_version"] > FORMAT_VERSION:
        raise QkovError(f"{source} was written by a newer qkov. Upgrade qkov to read it.")
    return origin


def read_table(source: Path, **options: Any) -> pd.DataFrame:
    """The table, with its metadata in `attrs`. The options are pyarrow's: columns, filters."""
    if not source.exists():
        raise QkovError(f"{source} does not exist. Run `dvc repro` or `dvc pull` first.")
    origin = read_origin(source)
    frame: pd.DataFrame = pq.read_table(source, **options).to_pandas()
    frame.attrs.update(origin.items())
    return frame
