"""The explorer's folder.

Browsers refuse `fetch` on file://, so each piece of data is a script that hands itself over.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from qkov.report.explorer.evidence import relation_pages, task_pages
from qkov.report.explorer.heads import head_pages
from qkov.report.explorer.overview import overview
from qkov.report.explorer.prompts import prompt_pages
from qkov.report.explorer.rows import bigram_rows
from qkov.report.explorer.shards import SHARDS
from qkov.report.explorer.values import script
from qkov.store.atomic import write_bytes
from qkov.store.run import Run

STATIC = Path(__file__).parent / "static"


def _pieces(run: Run) -> Iterator[tuple[str, Any]]:
    yield "overview", overview(run)
    yield "bigrams", bigram_rows(run)
    if run.arch.n_layers:
        yield from head_pages(run)
    yield "tasks", task_pages(run)
    yield "relations", relation_pages(run)
    for n, page in enumerate(prompt_pages(run)):
        yield f"prompt-{n}", page


def write_explorer(run: Run, folder: Path) -> None:
    """Nothing is written until everything is ready, so bad data leaves the last one whole."""
    files = {folder / f"data/{name}.js": script(name, value) for name, value in _pieces(run)}
    files |= {
        folder / "data" / path.name: path.read_bytes() for path in (run.data / SHARDS).glob("*.js")
    }
    for pattern in ("*.js", "*.css", "*.html"):
        files |= {folder / path.name: path.read_bytes() for path in STATIC.glob(pattern)}
    for path, content in files.items():
        write_bytes(path, content)
    for stale in set(folder.glob("data/*.js")) - set(files):
        stale.unlink()
