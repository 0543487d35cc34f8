"""The explorer's folder, and some explanations' pages with the styles and scripts in a single file.

Browsers refuse `fetch` on file://, so each piece of data is a script that hands itself over.
"""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from qkov.circuits.architecture import Architecture
from qkov.report.explorer import neurons
from qkov.report.explorer.heads import head_pages
from qkov.report.explorer.overview import bare_overview, overview
from qkov.report.explorer.prompts import prompt_pages
from qkov.report.explorer.roles import roles_of_mlps_and_neurons
from qkov.report.explorer.rows import SHARDS, bigram_rows
from qkov.report.explorer.tasks import relation_pages, task_pages
from qkov.report.explorer.values import JsObject, script
from qkov.store.atomic import write_bytes
from qkov.store.run import Run

STATIC = Path(__file__).parent / "static"
STATIC_FILES = ("*.js", "*.css", "*.html")

STYLE = re.compile(r'<link rel="stylesheet" href="(.+?)">')
SCRIPT = re.compile(r' *<script defer src="(.+?)"></script>\n')


def _pieces(run: Run) -> Iterator[tuple[str, object]]:
    """Each piece of data, by the name that the scripts load it with."""
    yield "overview", overview(run)
    yield "live", None  # `qkov serve` answers with its settings instead
    yield "bigrams", bigram_rows(run)
    if run.arch.n_layers:
        yield from head_pages(run)
    yield "tasks", task_pages(run)
    yield "mlp-roles", roles_of_mlps_and_neurons(run)
    yield "relations", relation_pages(run)
    yield from prompt_pages(run)


def write_explorer(run: Run, folder: Path) -> None:
    """Nothing is written until everything is ready, so bad data leaves the last one whole."""
    files = {folder / f"data/{name}.js": script(name, piece) for name, piece in _pieces(run)}
    for shard in chain.from_iterable(
        (run.data / one).glob("*.js") for one in (SHARDS, neurons.SHARDS)
    ):
        files[folder / "data" / shard.name] = shard.read_bytes()
    for pattern in STATIC_FILES:
        for static in STATIC.glob(pattern):
            files[folder / static.name] = static.read_bytes()
    for path, content in files.items():
        write_bytes(path, content)
    for stale in set(folder.glob("data/*.js")) - set(files):
        stale.unlink()


def single_file(arch: Architecture, labels: list[str], title: str, pages: list[JsObject]) -> str:
    """Each page is a prompt's, with the `model`'s title, its `change` and the input's `notes`."""
    index = (STATIC / "index.html").read_text("utf-8")
    *libraries, app = [(STATIC / name).read_text("utf-8") for name in SCRIPT.findall(index)]
    overview = bare_overview(arch, labels) | {"model": pages[0]["model"]}
    pieces = {"overview": overview, "live": None, "single": {"title": title, "pages": pages}}
    data = [script(name, piece).decode() for name, piece in pieces.items()]
    scripts = "".join(f"<script>\n{code}</script>\n" for code in (*libraries, *data, app))
    styled = STYLE.sub(
        lambda link: f"<style>{(STATIC / link[1]).read_text('utf-8')}</style>", index
    )
    return SCRIPT.sub("", styled).replace("</body>", f"{scripts}</body>")
