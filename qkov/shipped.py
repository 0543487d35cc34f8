"""The files that a workspace is made of. The wheel's build runs this file on its own."""

import json
import shutil
import subprocess
from pathlib import Path

# qkov's own, which an upgrade refreshes.
MANAGED = (
    "qkov",
    "stages",
    "dvc.yaml",
    "pyproject.toml",
    "constraints.txt",
    "tools/wheel_hook.py",
    "Makefile",
    ".github/workflows/report.yml",
    "models/tiny-0l",
    "models/tiny-1l",
    "models/tiny-2l",
    "models/README.md",
    "docs/*.md",
    "docs/*.ipynb",
)
# Sample inputs, by the section of params.yaml that reads them.
SAMPLES = {"corpus": "data/corpus", "patching": "data/tasks", "relations": "data/pairs"}
DVC_SETTINGS = (".dvc/config", ".dvc/.gitignore")
# The user's from the start: written once, where there are none.
STARTERS = ("params.yaml", *SAMPLES.values(), *DVC_SETTINGS)
# Shared: qkov adds the lines that it needs.
LINE_FILES = (".gitignore", ".dvcignore", ".gitattributes")
# Lines that it once added to .gitignore, which also hid users' own files under data/.
RETIRED_LINES = ("/data/*", "!/data/corpus/", "!/data/tasks/", "!/data/pairs/")

PACKAGE = Path(__file__).resolve().parent
BUNDLE = PACKAGE / "_template"  # where a wheel keeps the files that are not in the package
MANIFEST = ".qkov.json"
COMMIT_TIME = "tools/commit_time.txt"  # which `git archive` fills in, as the wheel's build does
SKIPPED_FOLDERS = {"__pycache__", BUNDLE.name}


def files_of(entries: tuple[str, ...]) -> dict[str, Path]:
    """By their path in a workspace. They come from the wheel's bundle, or from a checkout."""
    root = BUNDLE if BUNDLE.is_dir() else PACKAGE.parent
    files = {}
    for entry in entries:
        base = PACKAGE.parent if entry == "qkov" else root
        for match in base.glob(entry):
            paths = match.rglob("*") if match.is_dir() else [match]
            for path in paths:
                name = path.relative_to(base)
                if path.is_file() and SKIPPED_FOLDERS.isdisjoint(name.parts):
                    files[name.as_posix()] = path
    return dict(sorted(files.items()))


def file_of(name: str) -> Path:
    return files_of((name,))[name]


def commit_time() -> int | None:
    """When this qkov's code was committed, in seconds since 1970, which orders any two copies.

    None for a checkout that was copied without its history.
    """
    root = BUNDLE if BUNDLE.is_dir() else PACKAGE.parent
    time = None
    if (root / MANIFEST).exists():  # a workspace's own copy, whose commits are the user's
        time = json.loads((root / MANIFEST).read_bytes()).get("commit_time")
    elif (root / ".git").exists() and shutil.which("git"):
        command = ["git", "log", "-1", "--no-show-signature", "--format=%ct"]
        time = subprocess.run(command, cwd=root, capture_output=True, text=True).stdout
    elif (root / COMMIT_TIME).exists():
        time = (root / COMMIT_TIME).read_text()
    return int(str(time)) if str(time).strip().isdecimal() else None
