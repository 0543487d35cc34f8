"""Telling whether files have changed."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import xxhash

from qkov.runtime.errors import QkovError

MOST_WHOLE_BYTES = 2**24  # a quick digest takes only samples of a larger file
SAMPLES = 64
SAMPLE_BYTES = 2**14
QUICK_DIGITS = 16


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


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def checksums(files: Iterable[Path]) -> list[str]:
    """Of every byte of each file, as quickly as they can be read. For caches, not for records."""
    with ThreadPoolExecutor() as pool:
        return list(pool.map(_checksum, files))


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
    """Of the files' names, sizes and samples. A model of any size takes milliseconds."""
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
