"""Who pushed a prompt's answer."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from qkov.report.figures.style import (
    BLUE,
    RED,
    label,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_POSITIONS = 24
LEAST_LIMIT = 1e-6  # of the colour scale, so that it has a width when every push is 0


def _by_component(axes: Axes, totals: pd.DataFrame) -> None:
    axes.barh(totals["name"], totals["push"], color=np.where(totals["push"] > 0, BLUE, RED))
    axes.axvline(0, color="black", linewidth=0.5)
    axes.invert_yaxis()
    axes.set(xlabel="Push on the logit", title="By component")


def _by_source(figure: Figure, axes: Axes, grid: pd.DataFrame, tokens: list[str]) -> None:
    strongest_positions = grid.abs().max().nlargest(MOST_POSITIONS).index
    grid = grid[sorted(strongest_positions)]
    limit = max(abs(grid.to_numpy()).max(), LEAST_LIMIT)
    image = axes.imshow(grid, cmap="RdBu", vmin=-limit, vmax=limit, aspect="auto")
    names = [label(tokens[int(position)]) for position in grid.columns]
    axes.set_xticks(range(len(names)), names, rotation=50, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(grid)), grid.index)
    axes.set(xlabel="Source token", title="By head and source")
    figure.colorbar(image, label="Push on the logit")


def pushes(figure: Figure, totals: pd.DataFrame, grid: pd.DataFrame, tokens: list[str]) -> None:
    """`totals` has names and pushes. `grid` has a row for each head, a column for each position."""
    left, right = figure.subplots(1, 2, width_ratios=(2, 3))
    _by_component(left, totals)
    if grid.empty:
        right.remove()
    else:
        _by_source(figure, right, grid, tokens)
