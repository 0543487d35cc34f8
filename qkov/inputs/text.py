"""Users' text files, however they were saved."""

import codecs
import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from qkov.runtime.errors import QkovError

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
GZIP = b"\x1f\x8b"
NOT_TEXT = {
    b"%PDF-": "a PDF",
    **dict.fromkeys((b"\x89PNG", b"\xff\xd8\xff", b"GIF87a", b"GIF89a", b"II*\0"), "an image"),
    b"PK\3\4": "a zip archive, or an Excel or Word file",
    b"\xd0\xcf\x11\xe0": "an Excel or Word file",
    **dict.fromkeys((b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh91AY"), "compressed, and not by gzip"),
    b"version https://git-lfs": "a Git LFS pointer",
}
NOT_UTF8 = re.compile("[\udc80-\udcff]+")  # such bytes, as Python escapes them
LONGEST_RUN = 3  # of accented letters and signs; other alphabets and scripts have longer ones
BLOCK_CHARACTERS = 65_536
MOST_CHARACTERS = 20_000_000  # of a file that is read whole, or of one row
MOST_FILES = 100_000


def _walk(folder: Path) -> Iterator[Path]:
    """Linked folders are followed, each once."""
    seen = {folder.resolve()}
    for parent, folders, files in os.walk(folder, followlinks=True):
        for name in sorted(folders):
            if name.startswith(".") or (real := Path(parent, name).resolve()) in seen:
                folders.remove(name)
            else:
                seen.add(real)
        folders.sort()
        yield from (Path(parent, name) for name in files if not name.startswith("."))


def text_files(path: Path, key: str, may_be_empty: bool = False) -> list[Path]:
    """The file itself, or a folder's files in a fixed order, less hidden and empty ones."""
    if not path.exists():
        raise QkovError(f"{key}: {path} does not exist. Give a text file, or a folder of them.")
    files = []
    for file in _walk(path) if path.is_dir() else [path]:
        if file.is_file() and file.stat().st_size:
            files.append(file)
        if len(files) > MOST_FILES:
            raise QkovError(f"{key}: {path} is over the limit of {MOST_FILES:,} files. Give fewer.")
    if not files and not (may_be_empty and path.is_dir()):
        raise QkovError(f"{key}: {path} holds no text. Empty and hidden files are not read.")
    return sorted(files, key=Path.as_posix)


@cache
def _note_windows_1252(path: Path) -> None:
    print(f"{path} is not UTF-8, so it is read as Windows-1252.", file=sys.stderr)


def _mended(path: Path, text: str) -> str:
    """With any bytes that are not UTF-8 read as Windows-1252."""

    def as_windows_1252(run: re.Match[str]) -> str:
        if len(run[0]) > LONGEST_RUN:
            raise QkovError(f"{path} is neither UTF-8 nor Windows-1252. Save it as UTF-8.")
        _note_windows_1252(path)
        return run[0].encode(errors="surrogateescape").decode("cp1252", "replace")

    if "\0" in text:
        raise QkovError(
            f"{path} has zero bytes, so it is binary, or UTF-16 with no byte-order mark. "
            "Save it as UTF-8, or remove it."
        )
    return text if text.isascii() else NOT_UTF8.sub(as_windows_1252, text)


def decoded(path: Path) -> Iterator[str]:
    """A file's text with LF line ends, a bounded part at a time. It may be gzipped."""
    with path.open("rb") as file:
        raw: Any = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(GZIP) else file
        try:
            start = raw.peek(32)
            if kind := next((x for mark, x in NOT_TEXT.items() if start.startswith(mark)), None):
                raise QkovError(f"{path} is {kind}. Save it as plain text or CSV, or remove it.")
            encoding = next((x for mark, x in MARKS.items() if start.startswith(mark)), None)
            errors = "strict" if encoding else "surrogateescape"
            with io.TextIOWrapper(raw, encoding or "utf-8-sig", errors) as stream:
                while text := stream.read(BLOCK_CHARACTERS):
                    yield _mended(path, text)
        except (UnicodeError, EOFError, zlib.error, gzip.BadGzipFile):
            raise QkovError(f"{path} is truncated or damaged. Save it again.") from None


def in_blocks(parts: Iterable[str]) -> Iterator[str]:
    """The same text, in blocks of bounded size that end between lines or words."""
    pending = ""
    for part in parts:
        for start in range(0, len(part), BLOCK_CHARACTERS):
            pending += part[start : start + BLOCK_CHARACTERS]
            if len(pending) >= BLOCK_CHARACTERS:
                cut = pending.rfind("\n") + 1 or max(pending.rfind(" "), 0) or len(pending)
                yield pending[:cut]
                pending = pending[cut:]
    if pending:
        yield pending


def read_text(path: Path, most: int = MOST_CHARACTERS) -> str:
    parts, size = [], 0
    for part in decoded(path):
        parts.append(part)
        if (size := size + len(part)) > most:
            raise QkovError(f"{path} is over the limit of {most:,} characters. Give a part of it.")
    return "".join(parts)
