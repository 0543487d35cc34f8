"""Parquet files that say what made them."""

import json
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from qkov.runtime.errors import QkovError
from qkov.store.atomic import replacing
from qkov.store.stored import reading
from qkov.store.table import LABEL, Rows

FORMAT_VERSION = 1
DATA = Path("data")
DICTIONARY_BYTES = 2**24  # room for a whole vocabulary, or Parquet falls back to plain strings


def _writer(path: Path, schema: pa.Schema, origin: Mapping[str, object]) -> pq.ParquetWriter:
    labels = [field.name for field in schema if field.type == LABEL]
    integers = [field.name for field in schema if pa.types.is_integer(field.type)]
    writer = pq.ParquetWriter(
        path,
        schema,
        compression="zstd",
        store_schema=False,  # or pandas would read labels as categories
        use_dictionary=[*labels, "layer", "head", "rank"],
        dictionary_pagesize_limit=DICTIONARY_BYTES,
        write_statistics=integers,  # which let a filter on ids skip most of a file
    )
    metadata = {"format_version": FORMAT_VERSION, **origin}
    writer.add_key_value_metadata({"qkov": json.dumps(metadata, sort_keys=True)})
    return writer


def write_tables(results: Iterable[Rows], origin: Mapping[str, object], data: Path = DATA) -> None:
    """Write rows as they come. No file appears until the analysis has ended well."""
    writers: dict[str, pq.ParquetWriter] = {}
    with ExitStack() as files:
        for table, rows, facts in results:
            if table.name not in writers:
                partial = files.enter_context(replacing(data / f"{table.name}.parquet"))
                writer = _writer(partial, table.schema, {**origin, **facts})
                writers[table.name] = files.enter_context(writer)
            if len(rows):
                writers[table.name].write_table(rows)


def read_origin(source: Path) -> dict[str, Any]:
    """What made a table, and the facts stored with it. No row is read."""
    with reading(source):
        origin: dict[str, Any] = json.loads(pq.read_schema(source).metadata[b"qkov"])
    if origin["format_version"] > FORMAT_VERSION:
        raise QkovError(f"{source} was written by a newer qkov. Upgrade qkov to read it.")
    return origin


def read_table(source: Path, **options: object) -> pd.DataFrame:
    """The table, with its metadata in `attrs`. The options are pyarrow's: columns, filters."""
    origin = read_origin(source)
    with reading(source):
        frame: pd.DataFrame = pq.read_table(source, **options).to_pandas()
    frame.attrs.update(origin.items())
    return frame
