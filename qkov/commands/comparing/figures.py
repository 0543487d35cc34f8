"""The figures of a comparison."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from qkov.report.figures.style import BLUE, GREY, ORANGE, WIDTH, label

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PANELS_IN_A_ROW = 4
BAR_WIDTH = 0.4
MOST_IN_LEGEND = 10


def scores(figure: Figure, heads: pd.DataFrame) -> None:
    """A panel for each score, a point for each head. The first, which moved most, is named."""
    by_score = heads.groupby("score", sort=True)
    n_columns = min(PANELS_IN_A_ROW, len(by_score))
    n_rows = math.ceil(len(by_score) / PANELS_IN_A_ROW)
    figure.set_size_inches(WIDTH * max(n_columns, 2) / PANELS_IN_A_ROW, 2.4 * n_rows)
    for place, (score, points) in enumerate(by_score, start=1):
        axes = figure.add_subplot(n_rows, n_columns, place)
        first = points.iloc[0]
        axes.axline((first["a"], first["a"]), slope=1, color=GREY, linewidth=0.5)  # no change
        axes.scatter(points["a"], points["b"], s=14, color=BLUE)
        point = (first["a"], first["b"])
        axes.annotate(first["name"], point, xytext=(3, 3), textcoords="offset points")
        axes.locator_params(nbins=4)
        axes.set(title=score, xlabel="In A", ylabel="In B")


def turnover(figure: Figure, heads: pd.DataFrame) -> None:
    """A line of points for each table, with a point for each head."""
    axes = figure.subplots()
    figure.set_size_inches(WIDTH, 1.0 + 0.35 * heads["table"].nunique())
    axes.scatter(100 * heads["turnover"], heads["table"], color=BLUE, alpha=0.5, clip_on=False)
    axes.margins(y=0.2)
    axes.invert_yaxis()
    axes.set(xlim=(0, 100), xlabel="Rows that are in only one run (%), a point for each head")


def pushes(figure: Figure, components: pd.DataFrame, prompt: str) -> None:
    """Each component's push in A, and beside it that in B."""
    axes = figure.subplots()
    places = np.arange(len(components))
    axes.bar(places - BAR_WIDTH / 2, components["a"].fillna(0), BAR_WIDTH, color=ORANGE, label="A")
    axes.bar(places + BAR_WIDTH / 2, components["b"].fillna(0), BAR_WIDTH, color=BLUE, label="B")
    axes.axhline(0, color="black", linewidth=0.5)
    axes.set_xticks(places, components["name"])
    axes.set(title=label(prompt, most=60), xlabel="Component", ylabel="Push on the logit")
    axes.legend()


def _run_colours(n_runs: int) -> list[str]:
    """A and B have their usual two. More runs go from dark to light."""
    from matplotlib import colormaps, colors

    if n_runs <= 2:
        return [ORANGE, BLUE]
    return [colors.to_hex(colormaps["viridis"](shade)) for shade in np.linspace(0, 0.9, n_runs)]


def graph_curves(figure: Figure, points: pd.DataFrame, task: str) -> None:
    """A line for each run, and a ring for the graph that it reports."""
    runs = points.groupby("run", sort=False)
    colours = _run_colours(len(runs))
    named = np.linspace(0, len(runs) - 1, MOST_IN_LEGEND).round()
    panels = figure.subplots(1, 2, sharex=True)
    for axes, score, ideal in zip(panels, ("kept", "miss"), (1, 0), strict=True):
        axes.axhline(ideal, color=GREY, linewidth=0.5)
        for place, (run, own) in enumerate(runs):
            line = own[~own["reported"]]
            ring = own[own["reported"]]
            name = label(str(run), most=200, spaces=False)[-30:] if place in named else None
            axes.plot(line["edges"], line[score], ".-", color=colours[place], label=name)
            axes.plot(ring["edges"], ring[score], "o", color=colours[place], fillstyle="none", ms=9)
        axes.set_xscale("log", nonpositive="mask")
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.xaxis.set_minor_formatter("")
        axes.set(xlabel="Edges (a ring is the reported graph)", ylabel=score.capitalize())
    figure.suptitle(label(task, most=60, spaces=False))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
