"""Content hashes."""

import hashlib
from collections.abc import Iterable
from pathlib import Path


def digest_of(files: Iterable[Path]) -> str:
    """Of the files' names and bytes, and not of where they lie."""
    digest = hashlib.sha256()
    for path in sorted(files, key=lambda path: (path.name, path.as_posix())):
        with path.open("rb") as file:
            digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
