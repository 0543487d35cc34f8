"""A sweep's long table, its report and its plots."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from qkov.commands.comparing.figures import graph_curves
from qkov.commands.comparing.graphs import GraphChange, curves
from qkov.commands.comparing.heads import LEAST_MOVE
from qkov.commands.sweeping.experiments import Outcome, as_numbers, with_identical_weights
from qkov.report.figures.style import BLUE, GREEN, GREY, ORANGE, PINK, WIDTH, label
from qkov.report.gallery import Gallery, slug
from qkov.report.markdown import Values, templates, tidy
from qkov.runtime.errors import QkovError
from qkov.store.atomic import replacing, write_text
from qkov.store.run import head_names
from qkov.store.table import HEAD

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Axis = Mapping[str, float | str]  # where each value stands on a plot

TEMPLATES = Path(__file__).with_name("templates")
TITLE = "# A sweep over"
KEY_COLUMNS = ["value", *HEAD]  # of the long table; the others are scores
NAMED_LINES = [(BLUE, "o"), (ORANGE, "s"), (GREEN, "^"), (PINK, "D")]  # colours and markers
LAST_NUMBER = re.compile(r"(?P<before>.*?)(?P<number>\d+)(?P<after>\D*)")


class Plot(NamedTuple):
    """A score that moved, and the head in which it moved most."""

    score: str
    figure: str
    head: str
    move: float
    first: float  # that head's score at the first value
    last: float


class TaskSweep(NamedTuple):
    """A task's graph over the values that ran."""

    task: str
    figure: str
    by_value: dict[str, GraphChange]  # each from the value before


def check_folder(out: Path, root: Path) -> None:
    report = out / "report.md"
    is_a_sweep = report.is_file() and report.read_bytes().startswith(TITLE.encode())
    would_overwrite = not is_a_sweep and (report.exists() or (out / "heads.parquet").exists())
    if would_overwrite or out.is_file() or out.resolve() == (root / "reports").resolve():
        raise QkovError(f"--out: {out} has other files in the way. Name a new folder.")


def _axis(values: list[str]) -> Axis:
    """Numbers, if the values differ only in one: 5 and 10, or step-5 and step-10."""
    if as_numbers(values):
        return {value: float(value) for value in values}
    matches = [match for match in map(LAST_NUMBER.fullmatch, values) if match]
    surroundings = {(match["before"], match["after"]) for match in matches}
    if len({float(match["number"]) for match in matches}) == len(values) and len(surroundings) == 1:
        return {match.string: float(match["number"]) for match in matches}
    return {value: label(value, most=200) for value in values}


def lines(figure: Figure, table: pd.DataFrame, key: str, score: str) -> None:
    """A line for each column, over the one called `x`. The first few are named."""
    figure.set_size_inches(WIDTH, 2.8)
    axes = figure.subplots()
    names = table.columns.drop("x")
    for name in names[len(NAMED_LINES) :]:
        axes.plot(table["x"], table[name], color=GREY, alpha=0.4, linewidth=0.8)
    for name, (colour, marker) in zip(names, NAMED_LINES, strict=False):
        axes.plot(table["x"], table[name], color=colour, marker=marker, markersize=4, label=name)
    axes.set_xlabel(label(f"Value of {key}", most=60, spaces=False))
    axes.set_ylabel(score.replace("_", " ").capitalize())
    figure.legend(loc="outside right upper")


def _long_table(outcomes: list[Outcome]) -> pd.DataFrame:
    """A row for each value that ran and each head, with the scores."""
    tables = [run.heads.assign(value=run.value) for run in outcomes if run.heads is not None]
    if not tables:
        return pd.DataFrame(columns=KEY_COLUMNS)
    heads = pd.concat(tables, ignore_index=True)
    return heads[[*KEY_COLUMNS, *heads.columns.drop(KEY_COLUMNS)]]


def _plot(gallery: Gallery, grid: pd.DataFrame, axis: Axis, key: str, score: str) -> Plot | None:
    """`grid` has the score by value and by head. None if it moves in no head."""
    moves = (grid.max() - grid.min()).sort_values(ascending=False, kind="stable").dropna()
    if moves.empty or moves.max() < LEAST_MOVE:
        return None
    most_moved_first = grid[moves.index].rename(index=axis).reset_index(names="x")
    figure = gallery.add(score, lines, most_moved_first, key, score)
    head = moves.index[0]
    return Plot(
        score, figure, head, moves.max(), first=grid[head].iloc[0], last=grid[head].iloc[-1]
    )


def _losses_figure(gallery: Gallery, outcomes: list[Outcome], axis: Axis, key: str) -> str:
    """The link to the plot of losses, or "" if the sweep did not run the stage that has them."""
    rows = [{"x": axis[run.value], **run.losses} for run in outcomes if run.losses]
    if not rows:
        return ""
    losses = pd.DataFrame(rows).filter(["x", "first_copy", "second_copy"])
    return gallery.add("losses", lines, losses, key, "Loss")


def _neurons(gallery: Gallery, outcomes: list[Outcome], axis: Axis, key: str) -> Values:
    """The trust in each MLP's neurons, if the sweep ran that stage."""
    shares = pd.DataFrame({run.value: run.trusted for run in outcomes if run.trusted}).T
    if shares.empty:
        return {}
    plotted = shares.rename(index=axis).reset_index(names="x")
    return {
        "shares": shares,
        "figure": gallery.add("neurons", lines, plotted, key, "Share described"),
    }


def _task_sweeps(gallery: Gallery, outcomes: list[Outcome]) -> list[TaskSweep]:
    """The course of each task that has a graph at any value."""
    changes = {
        run.value: {change.task: change for change in run.graphs}
        for run in outcomes
        if run.graphs is not None
    }
    sweeps = []
    for task in sorted({task for by_task in changes.values() for task in by_task}):
        no_graph = GraphChange(task, a=None, b=None)
        by_value = {value: by_task.get(task, no_graph) for value, by_task in changes.items()}
        graphs = {value: change.b for value, change in by_value.items() if change.b}
        figure = gallery.add(f"graph_{slug(task)}", graph_curves, curves(graphs), task)
        sweeps.append(TaskSweep(task, figure, by_value))
    return sweeps


def _report(
    gallery: Gallery, heads: pd.DataFrame, key: str, values: list[str], outcomes: list[Outcome]
) -> str:
    axis = _axis(values)
    finished = [run.value for run in outcomes if run.heads is not None]
    named_heads = heads.assign(name=head_names(heads))
    plots = []
    steady = []
    for score in heads.columns.drop(KEY_COLUMNS):
        grid = named_heads.pivot(index="value", columns="name", values=score)
        plot = _plot(gallery, grid.reindex(finished).astype(float), axis, key, score)
        if plot:
            plots.append(plot)
        else:
            steady.append(score)
    template = templates(TEMPLATES).get_template("sweep.md.jinja")
    text = template.render(
        key=key,
        outcomes=outcomes,
        identical=with_identical_weights(outcomes),
        waiting=values[len(outcomes) :],
        plots=sorted(plots, key=lambda plot: plot.move, reverse=True),
        steady=steady,
        tasks=_task_sweeps(gallery, outcomes),
        neurons=_neurons(gallery, outcomes, axis, key),
        losses=_losses_figure(gallery, outcomes, axis, key),
    )
    return tidy(text)


def write_results(out: Path, key: str, values: list[str], outcomes: list[Outcome]) -> None:
    """`outcomes` are those of the first values: the rest have not run yet."""
    gallery = Gallery(out / "figures")
    heads = _long_table(outcomes)
    text = _report(gallery, heads, key, values, outcomes)
    if as_numbers(values):
        heads = heads.assign(value=pd.to_numeric(heads["value"]))
    with replacing(out / "heads.parquet") as partial:
        heads.to_parquet(partial, index=False)
    gallery.write()
    write_text(out / "report.md", text)
    gallery.remove_stale()
