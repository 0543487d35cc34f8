"""A workspace's record of its files as qkov wrote them, which tells them from the user's edits."""

import hashlib
import json
from pathlib import Path
from time import ctime

from qkov.runtime.errors import QkovError
from qkov.shipped import MANIFEST, commit_time
from qkov.store.atomic import write_json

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


def write_manifest(workspace: Path, files: dict[str, Path]) -> None:
    """`files` are qkov's originals, by their path in the workspace."""
    hashes = {name: hash_of(file) for name, file in files.items()}
    manifest = {"format_version": FORMAT_VERSION, "commit_time": commit_time(), "files": hashes}
    write_json(workspace / MANIFEST, manifest)
