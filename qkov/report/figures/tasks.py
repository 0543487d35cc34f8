"""Pictures of a task: which heads carry it, and how they are joined."""

from __future__ import annotations

from textwrap import fill
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from qkov.report.figures.style import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PINK,
    RED,
    WIDTH,
    label,
)
from qkov.store.run import records

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class EdgeLook(NamedTuple):
    feeds: str
    colour: str
    dashes: str
    extra_width: float  # so that edges of several kinds between two heads lie side by side


EDGES = {
    "Q": EdgeLook("queries", ORANGE, "-", extra_width=0.0),
    "K": EdgeLook("keys", PINK, "--", extra_width=0.06),
    "V": EdgeLook("values", GREEN, "-.", extra_width=0.12),
}
# A circuit's x axis has edges left of 0, then the heads' names, and then their sentences.
X_LIMITS = (-1, 3)
NAME_X = 0.02
SENTENCE_X = 0.46
LETTERS_IN_A_LINE = 92


def effect_maps(figure: Figure, heads: pd.DataFrame) -> None:
    """A map of the heads for each site. A dot marks an estimate."""
    by_site = heads.groupby("site", sort=False)
    figure.set_size_inches(WIDTH, max(1.8, 0.9 + 0.13 * heads["layer"].nunique()))
    panels = figure.subplots(1, len(by_site), sharey=True)
    limit = heads["effect"].abs().max()
    for axes, (site, rows) in zip(panels, by_site, strict=True):
        grid = rows.pivot(index="layer", columns="head", values="effect")
        image = axes.imshow(grid, cmap="RdBu", vmin=-limit, vmax=limit, aspect="auto")
        estimated = rows[~rows["exact"]]
        axes.scatter(estimated["head"], estimated["layer"], s=1, color=GREY, linewidths=0)
        axes.set(title=str(site).capitalize(), xlabel="Head")
        axes.locator_params(integer=True)
    panels[0].set_ylabel("Layer")
    figure.colorbar(image, ax=panels, label="Share of the gap")


def _write_heads(axes: Axes, heads: pd.DataFrame) -> None:
    for line, head in enumerate(records(heads)):
        box = {"boxstyle": "round", "facecolor": BLUE if head.effect > 0 else RED, "linewidth": 0}
        name = f"{head.name} {head.effect:+.2f}"
        axes.text(NAME_X, line, name, va="center", color="white", bbox=box, size=8)
        sentence = fill(label(head.sentence, most=200, spaces=False), LETTERS_IN_A_LINE)
        axes.text(SENTENCE_X, line, sentence, va="center", size=8)


def _draw_edges(axes: Axes, edges: pd.DataFrame, look: EdgeLook, names: list[str]) -> None:
    """Half ellipses, which are wider for a longer edge and thicker for a larger effect."""
    from matplotlib.patches import Arc

    for edge in records(edges):
        top = names.index(edge.writer)
        bottom = names.index(edge.reader)
        arc = Arc(
            xy=(0, (top + bottom) / 2),
            width=0.3 + 1.5 * (bottom - top) / len(names) + look.extra_width,
            height=bottom - top,
            theta1=90,
            theta2=270,
            color=look.colour,
            linestyle=look.dashes,
            linewidth=0.5 + min(4, 12 * abs(edge.effect)),
        )
        axes.add_patch(arc)
    meaning = f"feeds the {look.feeds} of the lower head"
    axes.plot([], [], color=look.colour, linestyle=look.dashes, label=meaning)  # for the legend


def circuit(figure: Figure, heads: pd.DataFrame, edges: pd.DataFrame) -> None:
    """A head on each line, first layer at the top, with its sentence. Edges arc down the left."""
    figure.set_size_inches(WIDTH, 0.6 + 0.36 * len(heads))
    axes = figure.subplots()
    _write_heads(axes, heads)
    for kind, look in EDGES.items():
        _draw_edges(axes, edges[edges["kind"] == kind], look, heads["name"].tolist())
    axes.set(xlim=X_LIMITS, ylim=(len(heads) - 0.5, -0.5))
    axes.axis("off")
    figure.legend(loc="outside lower left", ncols=len(EDGES))
