"""A workspace's record of its files as qkov wrote them, which tells them from the user's edits."""

import hashlib
import json
from pathlib import Path

from qkov.runtime.errors import QkovError
from qkov.store.atomic import write_json

MANIFEST = ".qkov.json"
FORMAT_VERSION = 1

Hashes = dict[str, str]  # by path in the workspace


def hash_of(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def read_manifest(workspace: Path) -> Hashes:
    """Less any path that leads out of the workspace, since an upgrade may delete these files."""
    try:
        manifest = json.loads((workspace / MANIFEST).read_bytes())
        version = manifest["format_version"]
        hashes: Hashes = dict(manifest["files"])
    except (ValueError, KeyError, TypeError):
        raise QkovError(f"{workspace / MANIFEST} is damaged. Restore it from git.") from None
    if version > FORMAT_VERSION:
        raise QkovError(f"{workspace} was made by a newer qkov. Upgrade the package first.")
    root = workspace.resolve()
    return {name: hashes[name] for name in hashes if (root / name).resolve().is_relative_to(root)}


def write_manifest(workspace: Path, files: dict[str, Path]) -> None:
    """`files` are qkov's originals, by their path in the workspace."""
    hashes = {name: hash_of(file) for name, file in files.items()}
    write_json(workspace / MANIFEST, {"format_version": FORMAT_VERSION, "files": hashes})
