"""Users' text files, however they were saved."""

import gzip
import io
import math
import os
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TextIO

import charset_normalizer

from qkov.runtime.errors import QkovError

ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]  # in order of preference
MOST_CHAOS = 0.2  # charset-normalizer's own limit on how unlike writing a text may look
GZIP_MARK = b"\x1f\x8b"
LONGEST_CHARACTER = 4  # bytes, in any of those encodings
BLOCK_BYTES = 64 * LONGEST_CHARACTER
BLOCK_CHARACTERS = 65_536
MOST_CHARACTERS = 20_000_000  # of a file that is read whole, or of one row
MOST_BYTES = LONGEST_CHARACTER * MOST_CHARACTERS
MOST_FILES = 100_000
SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")
EXPORTS = (".csv", ".tsv", ".txt")
HIDDEN = (".", "~$")  # the second starts the name of Excel's lock on an open file
NO_BREAK_SPACE = "\xa0"


@cache  # a file may be read several times, and each thing is said once
def note(message: str) -> None:
    print(message, file=sys.stderr)


def note_no_break_spaces(path: Path) -> None:
    note(
        f"{path} has no-break spaces, which a model reads as other tokens than spaces. If they "
        "came with pasted text, replace them."
    )


def kind_of(path: Path) -> str:
    """The file's ending, in lower case and before any .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _less_exported(files: list[Path]) -> list[Path]:
    """A spreadsheet is passed over where its export lies beside it."""
    exports = {file.stem for file in files if kind_of(file) in EXPORTS}
    return [file for file in files if kind_of(file) not in SPREADSHEETS or file.stem not in exports]


def _raise(error: OSError) -> None:
    raise error  # os.walk would pass over a folder that it cannot read


def _walk(folder: Path) -> Iterator[Path]:
    """The files that are not hidden. Linked folders are followed, each once."""
    visited = {folder.resolve()}
    for parent, subfolders, file_names in os.walk(folder, onerror=_raise, followlinks=True):
        subfolders.sort()
        for name in subfolders.copy():
            target = Path(parent, name).resolve()
            if name.startswith(".") or target in visited:
                subfolders.remove(name)  # which keeps os.walk out of it
            else:
                visited.add(target)
        shown = [Path(parent, name) for name in file_names if not name.startswith(HIDDEN)]
        yield from _less_exported(shown)


def text_files(path: Path, key: str, may_be_empty: bool = False) -> list[Path]:
    """The file itself, or a folder's files in a fixed order, less hidden and empty ones."""
    if not path.exists():
        raise QkovError(f"{key}: {path} does not exist. Give a text file, or a folder of them.")
    candidates = _walk(path) if path.is_dir() else [path]
    files = []
    for file in candidates:
        if not file.exists():
            raise QkovError(f"{key}: {file} is a link that leads nowhere. Mend it, or remove it.")
        if file.is_file() and file.stat().st_size:
            files.append(file)
        if len(files) > MOST_FILES:
            raise QkovError(f"{key}: {path} is over the limit of {MOST_FILES:,} files. Give fewer.")
    if not files and not (may_be_empty and path.is_dir()):
        raise QkovError(f"{key}: {path} holds no text. Empty and hidden files are not read.")
    return sorted(files, key=Path.as_posix)


@contextmanager
def _unpacked(path: Path) -> Iterator[io.BufferedReader | gzip.GzipFile]:
    """The file's bytes. It may be gzipped, whatever its name."""
    with path.open("rb") as file:
        is_gzipped = file.peek(len(GZIP_MARK)).startswith(GZIP_MARK)
        try:
            yield gzip.GzipFile(fileobj=file) if is_gzipped else file
        except (UnicodeError, EOFError, zlib.error, gzip.BadGzipFile):
            raise QkovError(f"{path} is truncated or damaged. Save it again.") from None


def _without_ascii_blocks(path: Path, most_bytes: int) -> bytearray:
    """The file's bytes less its ASCII blocks, which say nothing of the encoding, and are most."""
    kept = bytearray()
    size = 0
    with _unpacked(path) as file:
        while block := file.read(BLOCK_BYTES):
            size += len(block)
            if size > most_bytes:
                raise QkovError(
                    f"{path} is over the limit of {most_bytes / 1e6:,.0f} MB, once unpacked. "
                    "Give a sample of it."
                )
            if not block.isascii():
                kept += block
    return kept


def encoding_of(path: Path, most_bytes: int) -> str:
    matches = charset_normalizer.from_bytes(
        _without_ascii_blocks(path, most_bytes),
        cp_isolation=ENCODINGS,
        # The limit is for Windows-1252 alone, in which nearly any bytes are valid. Held to it,
        # UTF-8 that is no prose, as code and lists of tokens are, would lose to Windows-1252.
        threshold=math.inf,
        preemptive_behaviour=False,  # a `coding:` line in a corpus is only more text
    )
    match = min(matches, key=lambda match: ENCODINGS.index(match.encoding), default=None)
    if match is None or (match.encoding == "cp1252" and match.chaos >= MOST_CHAOS):
        raise QkovError(
            f"{path} cannot be read as text. It may be a PDF, an image or an Excel file, or in "
            "another encoding than UTF-8, UTF-16, UTF-32 or Windows-1252. Save it as plain text "
            "or CSV in UTF-8, or remove it."
        )
    if match.encoding == "cp1252":
        note(
            f"{path} is not UTF-8, so it is read as Windows-1252. If that is wrong, save it as "
            "UTF-8."
        )
    return "utf_8_sig" if match.encoding == "utf_8" else match.encoding  # which drops a mark


def _text_parts(path: Path, encoding: str, read: Callable[[TextIO], str]) -> Iterator[str]:
    with _unpacked(path) as file, io.TextIOWrapper(file, encoding) as stream:
        while part := read(stream):
            if "\0" in part:  # valid in every encoding, and in no text
                raise QkovError(
                    f"{path} has zero bytes, so it is binary, or UTF-16 with no byte-order mark. "
                    "Save it as UTF-8, or remove it."
                )
            yield part


def decoded(path: Path, encoding: str) -> Iterator[str]:
    """A file's text with LF line ends, a bounded part at a time."""
    return _text_parts(path, encoding, lambda stream: stream.read(BLOCK_CHARACTERS))


def text_lines(path: Path, encoding: str) -> Iterator[str]:
    """A file's text with LF line ends, a line at a time."""
    for line in _text_parts(path, encoding, lambda stream: stream.readline(MOST_CHARACTERS + 1)):
        if len(line) > MOST_CHARACTERS and not line.endswith("\n"):
            raise QkovError(f"{path} has a line over the limit of {MOST_CHARACTERS:,} characters.")
        yield line


def _end_of_block(text: str) -> int:
    """Where to cut: after the last line break, or else before the last space."""
    if "\n" in text:
        return text.rfind("\n") + 1
    last_space = text.rfind(" ")
    return last_space if last_space > 0 else len(text)


def in_blocks(parts: Iterable[str]) -> Iterator[str]:
    """The parts' text, cut anew into blocks of bounded size that end between lines or words."""
    pending = ""
    for part in parts:
        for start in range(0, len(part), BLOCK_CHARACTERS):
            pending += part[start : start + BLOCK_CHARACTERS]
            if len(pending) >= BLOCK_CHARACTERS:
                end = _end_of_block(pending)
                yield pending[:end]
                pending = pending[end:]
    if pending:
        yield pending


def joined(path: Path, parts: Iterable[str], most: int = MOST_CHARACTERS) -> str:
    """The parts of a file's text as one string, of `most` characters at most."""
    text = io.StringIO()
    for part in parts:
        text.write(part)
        if text.tell() > most:
            raise QkovError(f"{path} is over the limit of {most:,} characters. Give a part of it.")
    return text.getvalue()


def read_text(path: Path, most: int = MOST_CHARACTERS) -> str:
    return joined(path, decoded(path, encoding_of(path, MOST_BYTES)), most)
