"""A workspace's record of its files as qkov wrote them, which tells them from the user's edits."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from time import ctime
from typing import Literal

from qkov.runtime.errors import QkovError
from qkov.shipped import MANAGED, MANIFEST, commit_time, files_of
from qkov.store.atomic import write_json, write_text

FORMAT_VERSION = 2  # format 1 has no commit_time, and the releases that wrote it refuse this one

Hashes = dict[str, str]  # by path in the workspace


def hash_of(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def _refuse_downgrade(workspace: Path, installed_time: int) -> None:
    own_time = commit_time()
    if own_time is None:
        raise QkovError(
            f"This qkov was copied without its git history, so it may be older than the one in "
            f"{workspace}. Install it from a git clone, a `git archive` or a wheel built from one."
        )
    if own_time < installed_time:
        raise QkovError(
            f"{workspace} was made by a newer qkov (of {ctime(installed_time)}; this one is of "
            f"{ctime(own_time)}). Upgrade the package first."
        )


def read_manifest(workspace: Path) -> Hashes:
    """Less any path that leads out of the workspace, since an upgrade may delete these files."""
    try:
        manifest = json.loads((workspace / MANIFEST).read_bytes())
        version = int(manifest["format_version"])
        installed_time = int(manifest.get("commit_time") or 0)
        hashes: Hashes = dict(manifest["files"])
    except (ValueError, KeyError, TypeError):
        raise QkovError(f"{workspace / MANIFEST} is damaged. Restore it from git.") from None
    if version > FORMAT_VERSION:
        raise QkovError(f"{workspace} was made by a newer qkov. Upgrade the package first.")
    if installed_time:
        _refuse_downgrade(workspace, installed_time)
    root = workspace.resolve()
    return {name: hashes[name] for name in hashes if (root / name).resolve().is_relative_to(root)}


def write_manifest(workspace: Path) -> None:
    hashes = {name: hash_of(original) for name, original in files_of(MANAGED).items()}
    manifest = {"format_version": FORMAT_VERSION, "commit_time": commit_time(), "files": hashes}
    write_json(workspace / MANIFEST, manifest)


class Unfinished:
    """The files that `qkov init` has set out to write, noted until it has finished.

    If it is killed or the disk fills, the next run would otherwise take half a sample folder for
    the user's own, and would not commit the files that are already in place.
    """

    def __init__(self, folder: Path, command: Literal["init", "upgrade"]) -> None:
        self._file = folder / f".qkov-{command}.partial"  # an ending that git ignores
        self.names: set[str] = set()  # by path in the workspace
        if self._file.exists():
            self.names.update(self._file.read_text("utf-8").splitlines())

    def add(self, names: Iterable[str]) -> None:
        self.names.update(names)
        write_text(self._file, "\n".join(sorted(self.names)))

    def finish(self) -> None:
        self._file.unlink()
