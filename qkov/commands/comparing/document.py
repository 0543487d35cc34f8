"""A comparison as markdown, with its figures in a folder of their own beside it."""

import json
import re
from pathlib import Path
from typing import Any

import pandas as pd

from qkov.commands.comparing import figures
from qkov.commands.comparing.comparison import Comparison, Details
from qkov.commands.comparing.heads import LEAST_MOVE
from qkov.commands.comparing.snapshot import METRICS, WORKSPACE
from qkov.commands.comparing.values import ABSENT, changes
from qkov.report.gallery import Gallery
from qkov.report.markdown import Values, templates, tidy
from qkov.runtime.errors import QkovError

TEMPLATES = Path(__file__).with_name("templates")
MOST_BARS = 16


def check_target(path: Path, project: Path) -> None:
    target, reports = path.resolve(), (project / "reports").resolve()
    if target.is_dir():
        raise QkovError(f"--markdown: {path} is a folder. Name a file, such as comparison.md.")
    if target == reports / "report.md" or target.is_relative_to(reports / "figures"):
        raise QkovError(f"--markdown: {path} belongs to the report. Use reports/comparison.md.")


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _draw(details: Details, gallery: Gallery, top: int) -> dict[str, str]:
    """Links by name, to those figures that have something to show."""
    drawings: dict[str, tuple[Any, ...]] = {}
    scores, moved = details.heads.scores.dropna(), details.heads.moved.dropna()
    if len(moved):
        drawings["scores"] = figures.scores, scores[scores["score"].isin(moved["score"])]
    changed = [one for one in details.rows if one.changed]
    shares = [(one.title, tally.turnover) for one in changed for tally in one.heads.values()]
    if any(share for _, share in shares):
        drawings["rows"] = figures.turnover, pd.DataFrame(shares, columns=["table", "turnover"])
    for n, one in enumerate(details.paired_prompts[: top or None], start=1):
        if len(one.pushes):
            drawings[f"pushes_{n}"] = figures.pushes, one.pushes.head(MOST_BARS), one.name
    return {name: gallery.add(name, *drawing) for name, drawing in drawings.items()}


def as_markdown(found: Comparison, top: int, gallery: Gallery | None = None) -> str:
    """Ranked lists stop at `top` lines, unless that is 0."""
    values: Values = {
        **vars(found),
        "top": top or None,
        "figures": _draw(found.details, gallery, top) if found.details and gallery else {},
        "changes": changes,
        "as_text": _as_text,
        "ABSENT": ABSENT,
        "LEAST_MOVE": LEAST_MOVE,
        "METRICS": METRICS,
        "WORKSPACE": WORKSPACE,
    }
    return tidy(templates(TEMPLATES).get_template("comparison.md.jinja").render(values))


def write_comparison(found: Comparison, path: Path, top: int, figures: bool = True) -> None:
    folder = path.with_name(re.sub(r"[^\w-]", "_", path.stem) + "_figures")
    gallery = Gallery(folder) if figures else None
    text = as_markdown(found, top, gallery)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())  # in place: a CI job's summary is a file that the runner made
    if gallery:
        if gallery.drawn:
            gallery.write()
        gallery.remove_stale()
