"""Users' text files, however they were saved."""

import codecs
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from qkov.core.errors import QkovError

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
BLOCK_CHARACTERS = 65_536


def text_files(path: Path, key: str, may_be_empty: bool = False) -> list[Path]:
    """The file itself, or a folder's files in a fixed order, less hidden and empty ones."""
    if not path.exists():
        raise QkovError(f"{key}: {path} does not exist. Give a text file, or a folder of them.")
    found = [path]
    if path.is_dir():
        visible = (
            file
            for file in path.rglob("*")
            if not any(part.startswith(".") for part in file.relative_to(path).parts)
        )
        found = sorted(visible, key=Path.as_posix)
    files = [file for file in found if file.is_file() and file.stat().st_size]
    if not files and not (may_be_empty and path.is_dir()):
        raise QkovError(f"{key}: {path} holds no text. Empty and hidden files are not read.")
    return files


def _decoded(path: Path) -> Iterator[str]:
    with path.open("rb") as raw:
        start = raw.read(4)
    encoding = next((name for mark, name in MARKS.items() if start.startswith(mark)), "utf-8-sig")
    try:
        with path.open(encoding=encoding) as file:
            while text := file.read(BLOCK_CHARACTERS):
                if "\0" in text:
                    raise QkovError(
                        f"{path} has zero bytes, so it is binary, or UTF-16 with no byte-order "
                        "mark. Save it as UTF-8, or remove it."
                    )
                yield text
    except UnicodeDecodeError as error:
        # Single-byte encodings cannot be told apart, and a wrong guess would go unnoticed.
        raise QkovError(
            f"{path} is not UTF-8: it has the byte 0x{error.object[error.start]:02X} "
            "(Windows-1252, perhaps). Save it as UTF-8."
        ) from None


def read_blocks(path: Path) -> Iterator[str]:
    """A file's text with LF line ends, in blocks of bounded size that end between words."""
    pending = ""
    for text in _decoded(path):
        pending += text
        if len(text) == BLOCK_CHARACTERS:
            cut = pending.rfind("\n") + 1 or max(pending.rfind(" "), 0) or len(pending)
            yield pending[:cut]
            pending = pending[cut:]
    if pending:
        yield pending


def read_text(path: Path, most: int | None = None) -> str:
    parts, size = [], 0
    for part in _decoded(path):
        parts.append(part)
        size += len(part)
        if most and size > most:
            raise QkovError(f"{path} is over the limit of {most:,} characters. Give a part of it.")
    return "".join(parts)


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(read_text(path))
    except ValueError as error:
        raise QkovError(f"{path} is not valid JSON ({error}). Restore or replace it.") from None
    if not isinstance(value, dict):
        raise QkovError(f"{path} must hold a JSON object. Restore or replace it.")
    return value
