"""A task's graph, or a trace: the tokens along the bottom, and the layers upward."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from qkov.report.figures.graph.drawing import graph_drawing
from qkov.report.figures.graph.shapes import FONT, NONE, Drawing, Lettering, Line
from qkov.report.figures.graph.trace import trace_drawing
from qkov.report.trace.tables import TraceTables

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

POINTS_IN_AN_INCH = 72
DPI = 144  # for its small print


def _draw_line(axes: Axes, line: Line, order: int) -> None:
    from matplotlib.patches import Polygon

    dashes = [length / line.width for length in line.dashes]  # matplotlib counts in line widths
    polygon = Polygon(
        line.points,
        closed=line.fill != NONE,
        facecolor=line.fill,
        edgecolor=line.colour,
        linewidth=line.width,
        linestyle=(0, dashes) if dashes else "solid",
        joinstyle="round",
        snap=False,
        zorder=order,
    )
    axes.add_artist(polygon)


def _draw_text(axes: Axes, text: Lettering, order: int) -> None:
    axes.text(
        text.x,
        text.baseline,
        text.text,
        family=FONT,
        size=text.size,
        color=text.colour,
        weight="bold" if text.bold else "normal",
        ha="center" if text.centred else "left",
        parse_math=False,
        zorder=order,
    )


def _paint(figure: Figure, drawing: Drawing) -> None:
    left, bottom, right, top, shapes = drawing
    figure.set_size_inches((right - left) / POINTS_IN_AN_INCH, (top - bottom) / POINTS_IN_AN_INCH)
    figure.set_dpi(DPI)
    axes = figure.subplots()
    axes.set_position((0, 0, 1, 1))
    axes.set(xlim=(left, right), ylim=(bottom, top))
    axes.axis("off")
    for order, shape in enumerate(shapes):
        if isinstance(shape, Line):
            _draw_line(axes, shape, order)
        else:
            _draw_text(axes, shape, order)


def task_graph(
    figure: Figure,
    tokens: pd.DataFrame,
    nodes: pd.DataFrame,
    edges: pd.DataFrame,
    summary: pd.DataFrame,
) -> None:
    """From one task's rows of the graph stage's tables."""
    _paint(figure, graph_drawing(tokens, nodes, edges, summary))


def trace_graph(figure: Figure, *tables: pd.DataFrame) -> None:
    """From one prompt's `TraceTables`."""
    _paint(figure, trace_drawing(TraceTables(*tables)))
