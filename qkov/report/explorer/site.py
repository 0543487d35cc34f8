"""The explorer's folder.

Browsers refuse `fetch` on file://, so each piece of data is a script that hands itself over.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from qkov.core.atomic import write_bytes
from qkov.core.run import Run
from qkov.report.explorer.heads import head_pages
from qkov.report.explorer.overview import overview
from qkov.report.explorer.prompts import prompt_pages
from qkov.report.explorer.rows import bigram_rows

STATIC = Path(__file__).parent / "static"


def _pieces(run: Run) -> Iterator[tuple[str, Any]]:
    yield "overview", overview(run)
    yield "bigrams", bigram_rows(run)
    if run.arch.n_layers:
        yield from head_pages(run)
    for n, page in enumerate(prompt_pages(run)):
        yield f"prompt-{n}", page


def _script(name: str, value: Any) -> bytes:
    """In ASCII, so that it reads the same whatever encoding a browser assumes."""
    text = json.dumps(value, separators=(",", ":"), allow_nan=False)
    return f'receive("{name}",{text});\n'.encode()


def write_explorer(run: Run, folder: Path) -> None:
    """Nothing is written until everything is ready, so bad data leaves the last one whole."""
    files = {folder / f"data/{name}.js": _script(name, value) for name, value in _pieces(run)}
    for pattern in ("*.js", "*.css", "*.html"):
        files |= {folder / path.name: path.read_bytes() for path in STATIC.glob(pattern)}
    for path, content in files.items():
        write_bytes(path, content)
    for stale in set(folder.glob("data/*.js")) - set(files):
        stale.unlink()
