"""The explorer's folder.

Browsers refuse `fetch` on file://, so each piece of data is a script that hands itself over.
"""

from collections.abc import Iterator
from pathlib import Path

from qkov.report.explorer.heads import head_pages
from qkov.report.explorer.overview import overview
from qkov.report.explorer.prompts import prompt_pages
from qkov.report.explorer.rows import bigram_rows
from qkov.report.explorer.shards import SHARDS
from qkov.report.explorer.tasks import relation_pages, task_pages
from qkov.report.explorer.values import script
from qkov.store.atomic import write_bytes
from qkov.store.run import Run

STATIC = Path(__file__).parent / "static"
STATIC_FILES = ("*.js", "*.css", "*.html")


def _pieces(run: Run) -> Iterator[tuple[str, object]]:
    """Each piece of data, by the name that the scripts load it with."""
    yield "overview", overview(run)
    yield "live", None  # `qkov serve` answers with its settings instead
    yield "bigrams", bigram_rows(run)
    if run.arch.n_layers:
        yield from head_pages(run)
    yield "tasks", task_pages(run)
    yield "relations", relation_pages(run)
    yield from prompt_pages(run)


def write_explorer(run: Run, folder: Path) -> None:
    """Nothing is written until everything is ready, so bad data leaves the last one whole."""
    files = {folder / f"data/{name}.js": script(name, piece) for name, piece in _pieces(run)}
    for shard in (run.data / SHARDS).glob("*.js"):
        files[folder / "data" / shard.name] = shard.read_bytes()
    for pattern in STATIC_FILES:
        for static in STATIC.glob(pattern):
            files[folder / static.name] = static.read_bytes()
    for path, content in files.items():
        write_bytes(path, content)
    for stale in set(folder.glob("data/*.js")) - set(files):
        stale.unlink()
