"""Attention by distance."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from qkov.report.figures.style import (
    WIDTH,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

TITLES = {"weights": "From positions alone", "text": "On the corpus"}
LEAST_WRITTEN = 0.05  # the attention from which a cell shows its number
DARK = 0.55  # and from which that number has to be white


def _write_values(axes: Axes, grid: pd.DataFrame) -> None:
    for (row, column), value in np.ndenumerate(grid.to_numpy()):
        if value >= LEAST_WRITTEN:
            colour = "white" if value > DARK else "black"
            axes.text(column, row, f"{value:.2f}", ha="center", va="center", color=colour, size=7)


def by_distance(figure: Figure, attention: pd.DataFrame, names: list[str]) -> None:
    figure.set_size_inches(WIDTH, 1.2 + 0.25 * len(names))
    panels = figure.subplots(1, len(TITLES), sharey=True)
    for axes, (basis, title) in zip(panels, TITLES.items(), strict=True):
        rows = attention[attention["basis"] == basis]
        grid = rows.pivot(index="name", columns="distance", values="attention").loc[names]
        image = axes.imshow(grid, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        _write_values(axes, grid)
        axes.set(title=title, xlabel="Tokens back", xticks=range(len(grid.columns)))
    panels[0].set_yticks(range(len(names)), names)
    panels[0].set_ylabel("Head")
    figure.colorbar(image, ax=panels, label="Attention")
