"""The one reader for users' tables, and the names of the files in a folder of them."""

import ast
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from qkov.inputs.lines import Line, place
from qkov.inputs.records import RECORD_KINDS, record_rows
from qkov.inputs.separated import separated_rows
from qkov.inputs.text import MOST_BYTES, MOST_CHARACTERS, kind_of, text_files
from qkov.runtime.errors import QkovError

TABLE_KINDS = (".csv", ".tsv", *RECORD_KINDS)
MOST_COLUMNS = 1000
MOST_NAMED_FILES = 200
MOST_REMARKS = 2000  # and titles, in a small table
NOTES = ("readme", "license", "data_source")  # files about the others, as any in markdown is
REMARK_MARKS = ("# ", "```")

# A list as Python prints it, or as numpy does, with no commas.
ITEM = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+"|\d++"""
PRINTED_LIST = re.compile(rf"\[\s*+(?:(?:{ITEM})\s*+,?\s*+)*+\]")


def _stem(file: Path) -> str:
    unpacked = file.with_suffix("") if file.suffix.lower() == ".gz" else file
    return unpacked.stem


def _is_note(file: Path) -> bool:
    return kind_of(file) == ".md" or file.name.lower().removesuffix(".txt") in NOTES


def named_files(path: Path, key: str) -> dict[str, Path]:
    """A file, or a folder's files less its notes, by name without the ending.

    Where subfolders hold files of one name, the subfolder is part of it.
    """
    found = [file for file in text_files(path, key, may_be_empty=True) if not _is_note(file)]
    if len(found) > MOST_NAMED_FILES:
        raise QkovError(f"{key} has {len(found):,} files, but the limit is {MOST_NAMED_FILES}.")
    uses = Counter(map(_stem, found))
    files: dict[str, Path] = {}
    for file in found:
        name = _stem(file)
        if uses[name] > 1:
            name = file.relative_to(path).with_name(name).as_posix()
        if name in files:
            raise QkovError(f"{key}: {files[name]} and {file} have the same name. Rename one.")
        files[name] = file
    return dict(sorted(files.items()))


def read_rows(
    path: Path, headings: Collection[str], most_bytes: int, spaced: bool = False
) -> Iterator[Line]:
    """The rows, less blank lines, as they are read. With `spaced`, no cell starts with a space."""
    if kind_of(path) in RECORD_KINDS:
        rows = record_rows(path, headings, most_bytes)
    else:
        rows = separated_rows(path, headings, most_bytes, spaced)
    for row in rows:
        if len(row.cells) > MOST_COLUMNS:
            raise QkovError(f"{place(path, row.number)} is over the limit of {MOST_COLUMNS} cells.")
        yield row


def read_sheet(
    path: Path, headings: Collection[str], most: int, spaced: bool = False
) -> list[Line]:
    """The rows of a small table. One with far more than `most` is refused early."""
    rows = []
    characters = 0
    for row in read_rows(path, headings, MOST_BYTES, spaced):
        rows.append(row)
        characters += sum(map(len, row.cells))
        if len(rows) > most + MOST_REMARKS or characters > MOST_CHARACTERS:
            raise QkovError(
                f"{path} is over the limit of {most:,} rows and {MOST_CHARACTERS:,} characters. "
                "Give a sample of it."
            )
    return rows


def may_be_remark(path: Path, row: Line) -> bool:
    """Whether a row starts as a comment or a code fence does. Records have neither."""
    return kind_of(path) not in RECORD_KINDS and row.cell(0).startswith(REMARK_MARKS)


def list_in(cell: str) -> list[object] | None:
    """The list that a cell spells, in JSON or as Python prints one."""
    cell = cell.strip()
    if not cell.startswith("["):
        return None
    with suppress(ValueError, RecursionError):
        return list(json.loads(cell))
    if PRINTED_LIST.fullmatch(cell):
        with suppress(ValueError, SyntaxError):
            return [ast.literal_eval(item) for item in re.findall(ITEM, cell)]
    return None
