"""Whether the code on disk is still the code that is running.

Python reads a module once, and DVC and the memo hash it later. If it is saved in between, the old
code's result would be kept under the new code's name. So stages/__init__.py imports this first.
"""

import os
from collections.abc import Collection
from pathlib import Path

from qkov.runtime.errors import QkovError

ROOT = Path(__file__).absolute().parents[2]
CODE_FOLDERS = (ROOT / "qkov", ROOT / "stages")


def _sizes_and_times(paths: Collection[Path]) -> dict[Path, tuple[int, int]]:
    """Of these files and of those in these folders, less what Python and editors write there."""
    found = {}
    for path in paths:
        for file in path.rglob("[!.]*[!~]") if path.is_dir() else [path]:
            if file.parent.name != "__pycache__" and file.is_file():
                status = file.stat()
                found[file] = (status.st_size, status.st_mtime_ns)
    return found


AT_START = _sizes_and_times(CODE_FOLDERS)


def require_same_code(paths: Collection[Path]) -> None:
    """Fail if a file of qkov's among these files and folders was saved since the start."""
    watched = {path.absolute() for path in paths}
    watched = {path for path in watched if any(map(path.is_relative_to, CODE_FOLDERS))}
    prefixes = tuple(f"{path}{os.sep}" for path in watched)
    before = {
        file: then for file, then in AT_START.items() if f"{file}{os.sep}".startswith(prefixes)
    }
    if changed := before.items() ^ _sizes_and_times(watched).items():
        file, _ = min(changed)
        raise QkovError(
            f"{file.relative_to(ROOT)} changed while its stage ran, so the result was not kept. "
            "Run `dvc repro` again."
        )
