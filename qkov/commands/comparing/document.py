"""A comparison as markdown.

In a file, it has its figures in a folder of their own beside it. On the terminal, rich lays it out.
"""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import Markdown, TableElement
from rich.table import Table

from qkov.commands.comparing import figures
from qkov.commands.comparing.comparison import Comparison, Details
from qkov.commands.comparing.graphs import curves
from qkov.commands.comparing.heads import LEAST_MOVE
from qkov.commands.comparing.snapshot import METRICS, WORKSPACE
from qkov.report.gallery import Gallery
from qkov.report.markdown import Values, templates, tidy
from qkov.runtime.errors import QkovError

ABSENT = object()  # the value of a key that a run lacks; None is a value that it may have
TEMPLATES = Path(__file__).with_name("templates")
MOST_BARS = 16


class Change(NamedTuple):
    key: str
    a: object
    b: object


def flatten(mapping: Mapping[str, object], prefix: str = "") -> dict[str, object]:
    """A nested mapping as a flat one, with keys such as tables.top_k."""
    flat: dict[str, object] = {}
    for key, value in mapping.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def changes(a: Mapping[str, object], b: Mapping[str, object]) -> list[Change]:
    """Differences between nested mappings, as parameters and metrics are."""
    in_a = flatten(a)
    in_b = flatten(b)
    keys = sorted(in_a | in_b)
    pairs = [Change(key, in_a.get(key, ABSENT), in_b.get(key, ABSENT)) for key in keys]
    return [pair for pair in pairs if pair.a != pair.b]


def check_target(path: Path, project: Path) -> None:
    target = path.resolve()
    reports = (project / "reports").resolve()
    if target.is_dir():
        raise QkovError(f"--markdown: {path} is a folder. Name a file, such as comparison.md.")
    if target == reports / "report.md" or target.is_relative_to(reports / "figures"):
        raise QkovError(f"--markdown: {path} belongs to the report. Use reports/comparison.md.")


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _turnovers(details: Details) -> pd.DataFrame:
    """Each head's share of rows that came or went, in each table that changed."""
    rows = []
    for table in details.rows:
        if table.changed:
            rows += [(table.title, tally.turnover) for tally in table.heads.values()]
    return pd.DataFrame(rows, columns=["table", "turnover"])


def _draw(details: Details, gallery: Gallery, most_prompts: int | None) -> dict[str, str]:
    """Links by name, to those figures that have something to show."""
    links = {}
    scores = details.heads.scores.dropna()
    moved = details.heads.moved.dropna()
    if not moved.empty:
        of_moved_kinds = scores[scores["score"].isin(moved["score"])]
        links["scores"] = gallery.add("scores", figures.scores, of_moved_kinds)
    turnovers = _turnovers(details)
    if turnovers["turnover"].any():
        links["rows"] = gallery.add("rows", figures.turnover, turnovers)
    for number, prompt in enumerate(details.paired_prompts[:most_prompts], start=1):
        if not prompt.pushes.empty:
            name = f"pushes_{number}"
            bars = prompt.pushes.head(MOST_BARS)
            links[name] = gallery.add(name, figures.pushes, bars, prompt.name)
    for number, change in enumerate(details.paired_graphs, start=1):
        if change.a and change.b:
            name = f"graph_{number}"
            points = curves({"A": change.a, "B": change.b})
            links[name] = gallery.add(name, figures.graph_curves, points, change.task)
    return links


def as_markdown(comparison: Comparison, top: int, gallery: Gallery | None = None) -> str:
    """Ranked lists stop at `top` lines, unless that is 0."""
    most_lines = top or None
    details = comparison.details
    values: Values = {
        "a": comparison.a,
        "b": comparison.b,
        "details": details,
        "top": most_lines,
        "figures": _draw(details, gallery, most_lines) if details and gallery else {},
        "changes": changes,
        "as_text": _as_text,
        "ABSENT": ABSENT,
        "LEAST_MOVE": LEAST_MOVE,
        "METRICS": METRICS,
        "WORKSPACE": WORKSPACE,
    }
    return tidy(templates(TEMPLATES).get_template("comparison.md.jinja").render(values))


def write_comparison(comparison: Comparison, path: Path, top: int, figures: bool = True) -> None:
    linkable_stem = re.sub(r"[^\w-]", "_", path.stem)
    gallery = Gallery(path.with_name(f"{linkable_stem}_figures")) if figures else None
    text = as_markdown(comparison, top, gallery)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())  # in place: a CI job's summary is a file that the runner made
    if gallery:
        if gallery.drawn:
            gallery.write()
        gallery.remove_stale()


class _FoldedTable(TableElement):
    """A table whose long words go on to the next line, where rich's own would cut them short."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            assert isinstance(table, Table)
            for column in table.columns:
                column.overflow = "fold"
            yield table


class _Markdown(Markdown):
    elements = Markdown.elements | {"table_open": _FoldedTable}


def print_comparison(comparison: Comparison, top: int) -> None:
    Console().print(_Markdown(as_markdown(comparison, top)))
