"""Files that appear whole or not at all, and keep the links to them and their permissions."""

import glob
import json
import os
import platform
import re
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkstemp

import psutil

from qkov.runtime.errors import QkovError

PARTIAL = ".partial"
ANY_PARTIAL = f".????????-*-*{PARTIAL}"  # a pattern for what follows the file's own name
MACHINE = f"{zlib.crc32(platform.node().encode()):08x}"  # several may share a folder
IN_DVC_CACHE = re.compile(r".*/[0-9a-f]{2}/[0-9a-f]{30}(\.dir)?")  # wherever the cache lies


def _file_meant_by(path: Path) -> Path:
    """Where a link leads, unless that is into DVC's cache: then the link itself is replaced."""
    target = Path(os.path.realpath(path))
    return path if IN_DVC_CACHE.fullmatch(target.as_posix()) else target


def _remove_abandoned(file: Path) -> None:
    """Remove the partial copies of a file that killed processes on this machine have left."""
    for partial in file.parent.glob(f"{glob.escape(file.name)}.{MACHINE}-*-*{PARTIAL}"):
        _, process, _ = partial.stem.rsplit("-", 2)
        if not psutil.pid_exists(int(process)):
            partial.unlink(missing_ok=True)


def remove_partial_files(path: Path) -> None:
    """Remove all that killed writers left of a file, or in a folder. Nobody may be writing."""
    beside = path.parent.glob(glob.escape(path.name) + ANY_PARTIAL)
    for partial in [*beside, *path.rglob("*" + ANY_PARTIAL)]:
        partial.unlink(missing_ok=True)


def _copy_permissions(old: Path, new: Path) -> None:
    status = old.stat()
    with suppress(OSError, AttributeError):  # only root may give a file away; Windows has no chown
        os.chown(new, -1, status.st_gid)
        os.chown(new, status.st_uid, -1)
    shutil.copymode(old, new)


@contextmanager
def _partial_beside(file: Path) -> Iterator[Path]:
    """A private temporary file, named for its writer so that `_remove_abandoned` can judge it."""
    descriptor, name = mkstemp(PARTIAL, f"{file.name}.{MACHINE}-{os.getpid()}-", file.parent)
    os.close(descriptor)
    try:
        yield Path(name)
    finally:
        with suppress(OSError):
            os.unlink(name)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a path to write beside `path`, and rename it once the block has ended well.

    Each writer has a name of its own, so of two at once the later one wins. A pipe or a device
    cannot be replaced, and is written to directly.
    """
    if path.is_dir():
        raise QkovError(f"{path} is a folder. A file cannot be written in its place.")
    if path.exists() and not path.is_file():
        yield path
        return
    file = _file_meant_by(path)
    file.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(file)
    is_overwritten = file.is_file() and not file.is_symlink()
    try:
        with _partial_beside(file) as partial:
            if not is_overwritten:
                partial.unlink()  # so that a new file is made with the user's usual permissions
            yield partial
            if is_overwritten:
                _copy_permissions(file, partial)
            partial.replace(file)
    except OSError as error:
        if error.filename is None or str(error.filename).endswith(PARTIAL):
            error.filename = str(path)  # the user knows the file by its real name
        raise


def write_bytes(path: Path, data: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(data)


def write_text(path: Path, text: str) -> None:
    """UTF-8 with LF line ends on every system, so that hashes agree between machines."""
    write_bytes(path, text.encode())


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")
