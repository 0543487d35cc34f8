"""The report: findings first, then the sections that they come from."""

from numbers import Integral
from pathlib import Path
from typing import Any

import pandas as pd

from qkov.report.gallery import Gallery, LiveGallery
from qkov.report.markdown import templates, tidy
from qkov.report.sections.bigrams import bigrams
from qkov.report.sections.bugs import bugs
from qkov.report.sections.copying import copying
from qkov.report.sections.effects import effects, links
from qkov.report.sections.induction import induction
from qkov.report.sections.model import model
from qkov.report.sections.paths import paths
from qkov.report.sections.positions import positions
from qkov.report.sections.prompts import prompts, worked
from qkov.report.sections.relations import relations
from qkov.report.sections.roles import roles
from qkov.report.sections.skip_trigrams import examples, skip_trigrams
from qkov.report.sections.tasks import tasks
from qkov.report.sections.trust import trust
from qkov.store.atomic import write_json, write_text
from qkov.store.run import Run

TEMPLATES = Path(__file__).with_name("templates")
SECTIONS = (
    *(trust, effects, worked, skip_trigrams, examples, relations, tasks, induction, links),
    *(roles, copying, positions, prompts, bugs, paths, bigrams, model),
)
WITHOUT_LAYERS = (model, bigrams)


def _rounded(metrics: dict[str, Any]) -> dict[str, Any]:
    """Nested mappings of short numbers, which DVC shows best. It takes NaN for a change."""
    return {
        key: _rounded(x)
        if isinstance(x, dict)
        else int(x)
        if isinstance(x, Integral)
        else float(f"{x:.4g}")
        for key, x in metrics.items()
        if isinstance(x, dict) or pd.notna(x)
    }


def report_figures(run: Run) -> dict[str, Any]:
    gallery = LiveGallery()
    for select in SECTIONS if run.arch.n_layers else WITHOUT_LAYERS:
        select(run, gallery)
    return gallery.figures


def write_report(run: Run, folder: Path) -> None:
    """Nothing is written until everything is ready, so a failure leaves the last report whole."""
    gallery = Gallery(folder / "figures")
    environment, sections = templates(TEMPLATES), []
    metrics: dict[str, Any] = {}
    for select in SECTIONS if run.arch.n_layers else WITHOUT_LAYERS:
        values = select(run, gallery)
        template = environment.get_template(f"{select.__name__}.md.jinja")
        sections.append(template.make_module({"arch": run.arch, **values}))
        metrics |= values.get("metrics", {})
    text = environment.get_template("report.md.jinja").render(arch=run.arch, sections=sections)
    gallery.write()
    write_json(folder / "metrics/summary.json", _rounded(metrics))
    write_text(folder / "report.md", tidy(text))
    gallery.remove_stale()
