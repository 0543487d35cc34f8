"""The files that the server gives out: qkov's own pages, and a finished project's data."""

import sys
from pathlib import Path

from qkov.api import Circuits
from qkov.report.explorer.overview import bare_overview, factors_key
from qkov.report.explorer.site import STATIC, STATIC_FILES
from qkov.report.explorer.values import script
from qkov.runtime.errors import QkovError
from qkov.server.answers import MOST_GENERATED, MOST_TOKENS

EXPLORER_DATA = Path("reports/explorer/data")


def _project_data(circuits: Circuits) -> list[Path]:
    """None, unless they were made from the model that is running."""
    folder = circuits._opened.project / EXPLORER_DATA
    overview = folder / "overview.js"
    if not overview.is_file():
        return []
    if factors_key(circuits._arch, circuits._factors.digest).encode() not in overview.read_bytes():
        problem = f"{EXPLORER_DATA.parent} is of another model or release, and is left out."
        print(f"{problem} Run `dvc repro` to get the heads' pages.", file=sys.stderr)
        return []
    return [file for file in folder.glob("*.js") if not file.is_symlink()]


def _has_description(circuits: Circuits) -> bool:
    try:
        circuits._opened.description("")
    except QkovError:
        return False
    return True


def served_files(circuits: Circuits) -> dict[str, Path | bytes]:
    """By address. A request is only ever looked up here, and never made into a path."""
    arch = circuits._arch
    files: dict[str, Path | bytes] = {"": STATIC / "index.html"}
    files |= {file.name: file for pattern in STATIC_FILES for file in STATIC.glob(pattern)}
    labels = circuits._vocabulary.labels
    files["data/overview.js"] = script("overview", bare_overview(arch, labels) | {"labels": labels})
    files |= {f"data/{file.name}": file for file in _project_data(circuits)}
    settings = {
        "most_tokens": min(MOST_TOKENS, arch.context),
        "most_generated": MOST_GENERATED,
        "has_chat": circuits._vocabulary.template is not None,
        "described": _has_description(circuits),
    }
    return files | {"data/live.js": script("live", settings)}
