"""Telling whether files have changed."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from qkov.runtime.errors import QkovError

FINGERPRINTED_BYTES = 2**24  # from the start of each file
FINGERPRINT_DIGITS = 16


def _name_and_digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return path.name.encode() + hashlib.file_digest(file, "sha256").digest()


def digest_of(files: Iterable[Path]) -> str:
    """Of the files' names and bytes, and not of where they lie."""
    digest = hashlib.sha256()
    in_order = sorted(files, key=lambda path: (path.name, path.as_posix()))
    with ThreadPoolExecutor() as pool:
        for named_digest in pool.map(_name_and_digest, in_order):
            digest.update(named_digest)
    return digest.hexdigest()


def fingerprint(files: Iterable[Path]) -> str:
    """Of users' inputs. A large file counts by its size and its start, so that this stays quick."""
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(f"{path.name} {path.stat().st_size} ".encode(errors="replace"))
            digest.update(file.read(FINGERPRINTED_BYTES))
    return digest.hexdigest()[:FINGERPRINT_DIGITS]


@contextmanager
def unchanged(files: Callable[[], Iterable[Path]], key: str) -> Iterator[dict[str, str]]:
    """Fail if the user's files change meanwhile. DVC hashes them afterwards, as it does params.

    It gives what a table should record of them, for an edit that comes later still.
    """

    def sizes_and_times() -> list[tuple[Path, int, int]]:
        return [(file, file.stat().st_size, file.stat().st_mtime_ns) for file in files()]

    before = sizes_and_times()
    yield {"files": fingerprint(files())}
    if sizes_and_times() != before:
        raise QkovError(f"{key}: its files changed while they were read. Run `dvc repro` again.")
