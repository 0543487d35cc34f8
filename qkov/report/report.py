"""The report: findings first, then the sections that they come from."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from qkov.report.gallery import Gallery, LiveGallery
from qkov.report.markdown import Values, templates, tidy
from qkov.report.sections.heads import effects, links, roles, trust
from qkov.report.sections.mechanisms import copying, induction, paths, positions
from qkov.report.sections.model import model
from qkov.report.sections.neurons import neurons
from qkov.report.sections.prompts import bugs, prompts, worked
from qkov.report.sections.rows import bigrams, examples, relations, skip_trigrams
from qkov.report.sections.tasks import patching_figures, tasks
from qkov.store.atomic import write_json, write_text
from qkov.store.run import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Section = Callable[[Run, Gallery], Values]

TEMPLATES = Path(__file__).with_name("templates")
SECTIONS: tuple[Section, ...] = (
    worked,
    tasks,
    induction,
    relations,
    neurons,
    trust,
    effects,
    skip_trigrams,
    examples,
    links,
    roles,
    copying,
    positions,
    prompts,
    bugs,
    paths,
    bigrams,
    model,
)
WITHOUT_LAYERS: tuple[Section, ...] = (model, bigrams)


def _sections_for(run: Run) -> tuple[Section, ...]:
    return SECTIONS if run.arch.n_layers else WITHOUT_LAYERS


def _rounded(metrics: Values) -> Values:
    """Short numbers, which DVC shows best. NaN is left out, since DVC takes it for a change."""
    rounded: Values = {}
    for key, value in metrics.items():
        if isinstance(value, dict):
            rounded[key] = _rounded(value)
        elif isinstance(value, Integral):
            rounded[key] = int(value)
        elif pd.notna(value):
            rounded[key] = float(f"{value:.4g}")
    return rounded


def report_figures(run: Run) -> dict[str, Figure]:
    gallery = LiveGallery()
    for section in _sections_for(run):
        section(run, gallery)
    if run.arch.n_layers:
        patching_figures(run, gallery)
    return gallery.figures


def _compose(run: Run, gallery: Gallery, n_withheld: int) -> tuple[str, Values]:
    """The report's markdown, and the metrics that its sections give."""
    environment = templates(TEMPLATES)
    rendered = []
    metrics: Values = {}
    for section in _sections_for(run):
        values = section(run, gallery)
        template = environment.get_template(f"{section.__name__}.md.jinja")
        # A module, unlike text, lets the outer template read the `finding` that this one sets.
        rendered.append(template.make_module({"arch": run.arch, **values}))
        section_metrics = values.get("metrics")
        if isinstance(section_metrics, dict):
            metrics |= section_metrics
    whole = environment.get_template("report.md.jinja")
    text = whole.render(arch=run.arch, sections=rendered, withheld=n_withheld)
    return tidy(text), _rounded(metrics)


def write_report(run: Run, folder: Path, n_withheld: int = 0) -> None:
    """Nothing is written until everything is ready, so a failure leaves the last report whole.

    `n_withheld` is how many private tasks and relations were taken out of the run.
    """
    gallery = Gallery(folder / "figures")
    text, metrics = _compose(run, gallery, n_withheld)
    gallery.keep_those_in(text)
    gallery.write()
    write_json(folder / "metrics/summary.json", metrics)
    write_text(folder / "report.md", text)
    gallery.remove_stale()
