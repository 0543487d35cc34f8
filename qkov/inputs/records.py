"""Tables whose rows are records: JSON, JSON Lines and Parquet."""

import json
from collections.abc import Collection, Iterator
from itertools import chain, islice
from pathlib import Path

from qkov.inputs.lines import OPENING_ROWS, Line, as_cell, as_heading, place
from qkov.inputs.text import decoded, encoding_of, joined, kind_of, text_lines
from qkov.runtime.errors import QkovError

RECORD_KINDS = (".jsonl", ".ndjson", ".json", ".parquet")
PARQUET_BATCH_ROWS = 64  # few, since a row may be a whole document

Records = Iterator[tuple[int, object]]  # each with its number


def _parsed(path: Path, text: str, first_line: int) -> object:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        lines_before = text[: error.pos].removesuffix("\n").count("\n")
        problem = f"{error.msg}, at {text[error.pos : error.pos + 20]!r}"
    except (ValueError, RecursionError):
        lines_before = 0
        problem = "too deep, or too long a number"
    raise QkovError(
        f"{path}, line {first_line + lines_before} is not JSON ({problem}). JSON has no comments, "
        "code fences or trailing commas, and its text is in double quotes."
    )


def _is_json_lines(path: Path, encoding: str) -> bool:
    """Whether the first line is a whole value, with more after it."""
    opening = list(islice(filter(str.strip, text_lines(path, encoding)), 2))
    if not opening or not opening[0].lstrip().startswith(("{", "[")):
        return True  # nor can it be one document, so it is not worth reading whole
    try:
        json.loads(opening[0])
    except (ValueError, RecursionError):
        return False
    return len(opening) > 1


def _is_table(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict | list)


def _rows_within(path: Path, document: object, headings: Collection[str]) -> list[object]:
    """The document's own items, or those of the one table that it wraps. Else it is one row."""
    if isinstance(document, list):
        return document
    if not isinstance(document, dict) or kind_of(path) != ".json":
        return [document]
    if any(as_heading(key) in headings for key in document):
        return [document]
    tables = [key for key, value in document.items() if _is_table(value)]
    if len(tables) > 1:
        raise QkovError(
            f"{path} has several lists of rows: {tables!s:.200}. Save each in a file of its own."
        )
    return list(document[tables[0]]) if tables else [document]


def _json_records(path: Path, headings: Collection[str], most_bytes: int) -> Records:
    encoding = encoding_of(path, most_bytes)
    if _is_json_lines(path, encoding):
        for number, line in enumerate(text_lines(path, encoding), start=1):
            if line.strip():
                yield number, _parsed(path, line, number)
    else:
        document = _parsed(path, joined(path, decoded(path, encoding)), first_line=1)
        yield from enumerate(_rows_within(path, document, headings), start=1)


def _parquet_records(path: Path) -> Records:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        batches = pq.ParquetFile(path).iter_batches(PARQUET_BATCH_ROWS)
        records = chain.from_iterable(batch.to_pylist() for batch in batches)
        yield from enumerate(records, start=1)
    except (pa.ArrowException, OSError):
        raise QkovError(f"{path} is not a whole Parquet file. Save it again.") from None


def record_rows(path: Path, headings: Collection[str], most_bytes: int) -> Iterator[Line]:
    """Objects get a header, of the keys in the opening ones. Lists are rows as they are."""
    if kind_of(path) == ".parquet":
        records = _parquet_records(path)
    else:
        records = _json_records(path, headings, most_bytes)
    opening = list(islice(records, OPENING_ROWS))
    objects = [record for _, record in opening if isinstance(record, dict)]
    keys = list(dict.fromkeys(chain.from_iterable(objects)))
    if objects:
        yield Line(1, [as_cell(key) for key in keys], is_keys=True)
    for number, record in chain(opening, records):
        if objects and isinstance(record, dict):
            yield Line(number, [as_cell(record.get(key)) for key in keys])
        elif not objects and isinstance(record, list):
            yield Line(number, [as_cell(value) for value in record])
        else:
            raise QkovError(
                f"{place(path, number)} is not a JSON object. Write every row as {{...}}, or "
                "every row as [...]."
            )
