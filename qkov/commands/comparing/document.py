"""A comparison as a markdown file, with its figures in a folder of their own beside it."""

import re
from pathlib import Path

from qkov.commands.comparing.blocks import Block, Caution, Heading, Picture, Table
from qkov.commands.comparing.comparison import Comparison
from qkov.commands.comparing.sections import blocks
from qkov.core.errors import QkovError
from qkov.report.gallery import Gallery
from qkov.report.markdown import document, table
from qkov.report.tokens import code


def check_target(path: Path, project: Path) -> None:
    target, reports = path.resolve(), (project / "reports").resolve()
    if target.is_dir():
        raise QkovError(f"--markdown: {path} is a folder. Name a file, such as comparison.md.")
    if target == reports / "report.md" or target.is_relative_to(reports / "figures"):
        raise QkovError(f"--markdown: {path} belongs to the report. Use reports/comparison.md.")


def _markdown(block: Block, gallery: Gallery | None) -> str:
    match block:
        case Heading(text, level):
            return f"{'#' * level} {text}"
        case Caution(text):
            return f"> **Warning:** {text}"
        case Table(header, rows):
            return table(header, rows)
        case Picture(name, caption, draw, data):
            return gallery.add(name, caption, draw, *data) if gallery else ""
        case _:
            return block


def write_comparison(found: Comparison, path: Path, top: int, figures: bool = True) -> None:
    folder = path.with_name(re.sub(r"[^\w-]", "_", path.stem) + "_figures")
    gallery = Gallery(folder) if figures else None
    text = document([_markdown(block, gallery) for block in blocks(found, code, top)])
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())  # in place: a CI job's summary is a file that the runner made
    if gallery:
        if gallery.drawn:
            gallery.write()
        gallery.remove_stale()
