"""How much of each task a graph gives, as it grows."""

from __future__ import annotations

from itertools import cycle
from typing import TYPE_CHECKING

import pandas as pd

from qkov.report.figures.style import BLUE, GREEN, GREY, ORANGE, PINK, RED, SKY, WIDTH, label

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLOURS = (BLUE, RED, GREEN, PINK, ORANGE, SKY)
MARKERS = "osD^v"  # one fewer than the colours, so that many tasks look different
SCORES = {"kept": ("Share of the gap kept", 1), "miss": ("Miss", 0)}  # with the whole model's


def graph_curves(figure: Figure, curves: pd.DataFrame, summaries: pd.DataFrame) -> None:
    """A line for each task, with a mark for the graph that is reported."""
    figure.set_size_inches(WIDTH, 2.8)
    panels = figure.subplots(1, len(SCORES))
    for axes, (score, (title, whole_model)) in zip(panels, SCORES.items(), strict=True):
        axes.axhline(whole_model, color=GREY, linewidth=0.6, linestyle=":")
        marks = []
        for task, colour, marker in zip(summaries["task"], cycle(COLOURS), cycle(MARKERS)):
            curve = curves[(curves["task"] == task) & (curves["edges"] > 0)]
            chosen = summaries[summaries["task"] == task]
            axes.plot(curve["edges"], curve[score], color=colour, linewidth=1.2)
            marks += axes.plot(chosen["edges"], chosen[score], color=colour, marker=marker)
        axes.set(xscale="log", xlabel="Edges", ylabel=title)
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.xaxis.set_minor_formatter("")
    names = [label(task, most=24, spaces=False) for task in summaries["task"]]
    figure.legend(marks, names, loc="outside right upper")
