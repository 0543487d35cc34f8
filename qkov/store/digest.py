"""Telling whether files have changed."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xxhash

from qkov.runtime.errors import QkovError

MOST_WHOLE_BYTES = 2**24  # a quick digest takes only samples of a larger file
SAMPLES = 64
SAMPLE_BYTES = 2**14
QUICK_DIGITS = 16


def key_of(*facts: object) -> str:
    """A short name for whatever follows from these facts."""
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:QUICK_DIGITS]


def digest_of(files: Iterable[Path], algorithm: Callable[[], Any] = hashlib.sha256) -> str:
    """A digest of the files' names and bytes, and not of where they lie."""

    def name_and_digest(path: Path) -> bytes:
        with path.open("rb") as file:
            digest: bytes = hashlib.file_digest(file, algorithm).digest()
        return path.name.encode() + digest

    in_order = sorted(files, key=lambda path: (path.name, path.as_posix()))
    with ThreadPoolExecutor() as pool:
        return hashlib.sha256(b"".join(pool.map(name_and_digest, in_order))).hexdigest()


def checksum(files: Iterable[Path]) -> str:
    """A digest that is as quick as the files can be read. It is for caches, and not for records."""
    return digest_of(files, xxhash.xxh3_128)[:QUICK_DIGITS]


def _samples(path: Path, size: int) -> Iterator[bytes]:
    """A small file whole, and evenly spaced pieces of a large one, from its start to its end."""
    with path.open("rb") as file:
        if size <= MOST_WHOLE_BYTES:
            yield file.read()
            return
        for sample in range(SAMPLES):
            file.seek((size - SAMPLE_BYTES) * sample // (SAMPLES - 1))
            yield file.read(SAMPLE_BYTES)


def quick_digest(*files: Path) -> str:
    """A digest of the files' names, sizes and samples. Any model takes milliseconds."""
    digest = hashlib.sha256()
    for path in files:
        size = path.stat().st_size
        digest.update(f"{path.name} {size} ".encode(errors="replace"))
        for sample in _samples(path, size):
            digest.update(sample)
    return digest.hexdigest()[:QUICK_DIGITS]


def _stamps(files: Iterable[Path]) -> list[tuple[Path, int, int, int]]:
    """A copy can be given the old file's size and date, but not its ctime."""
    stats = ((file, file.stat()) for file in files)
    return [(file, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file, stat in stats]


@contextmanager
def unchanged(files: Callable[[], Iterable[Path]], what: str) -> Iterator[None]:
    """Fail if one of the files is added, removed or written to meanwhile."""
    before = _stamps(files())
    yield
    if _stamps(files()) != before:
        raise QkovError(f"{what} changed while they were read. Run the same command again.")
