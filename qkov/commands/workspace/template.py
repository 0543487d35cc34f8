"""The files that a workspace is made of. The wheel's build runs this file on its own."""

from pathlib import Path

# qkov's own, which an upgrade refreshes.
MANAGED = (
    *("qkov", "stages", "dvc.yaml", "pyproject.toml", "constraints.txt", "tools/wheel_hook.py"),
    *("Makefile", ".github/workflows/report.yml", "models/tiny-0l", "models/tiny-1l"),
    *("models/tiny-2l", "models/README.md", "docs/*.md", "docs/*.ipynb"),
)
# Sample inputs, by the section of params.yaml that reads them.
SAMPLES = {"corpus": "data/corpus", "patching": "data/tasks", "relations": "data/pairs"}
# The user's from the start: written once, where there are none.
STARTERS = ("params.yaml", *SAMPLES.values(), ".dvc/config", ".dvc/.gitignore")
# Shared: qkov adds the lines that it needs.
LINE_FILES = (".gitignore", ".dvcignore", ".gitattributes")
# Lines that it once added to .gitignore, which also hid users' own files under data/.
RETIRED_LINES = ("/data/*", "!/data/corpus/", "!/data/tasks/", "!/data/pairs/")
PACKAGE = Path(__file__).resolve().parents[2]
BUNDLE = PACKAGE / "_template"


def files_of(entries: tuple[str, ...]) -> dict[str, Path]:
    """By their path in a workspace. They come from the wheel's bundle, or from a checkout."""
    root = BUNDLE if BUNDLE.is_dir() else PACKAGE.parent
    found = {}
    for entry in entries:
        base = PACKAGE.parent if entry == "qkov" else root
        for match in base.glob(entry):
            for path in match.rglob("*") if match.is_dir() else [match]:
                name = path.relative_to(base)
                if path.is_file() and not {"__pycache__", BUNDLE.name} & set(name.parts):
                    found[name.as_posix()] = path
    return dict(sorted(found.items()))
