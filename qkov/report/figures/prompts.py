"""Who pushed a prompt's answer."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from qkov.report.figures.style import (
    BLUE,
    ORANGE,
    RED,
    label,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

BAR = 0.4  # of the room for a part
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


def pushes_and_effects(
    figure: Figure, parts: pd.DataFrame, lens: pd.DataFrame, answer: str
) -> None:
    """From rows of prompts/parts and prompts/lens."""
    left, right = figure.subplots(1, 2, width_ratios=(3, 2))
    rows = np.arange(len(parts))
    left.barh(rows - BAR / 2, parts["push"], BAR, color=BLUE, label="Push on the logit")
    effects = parts["effect"].where(parts["exact"])
    left.barh(rows + BAR / 2, effects, BAR, color=ORANGE, label="Effect, where it was run")
    left.axvline(0, color="black", linewidth=0.5)
    left.set_yticks(rows, parts["component"])
    left.invert_yaxis()
    left.set(xlabel="Nats", title=f"What pushes {label(answer)}, and what it depends on")
    left.legend()
    right.plot(lens["layer"], lens["rank"], marker="o", color=BLUE)
    right.set(xlabel="After layer", ylabel="Rank", yscale="log", title="Its rank on the way")
    right.locator_params(axis="x", integer=True)
    right.invert_yaxis()


def patching_by_layer(figure: Figure, grid: pd.DataFrame, tokens: list[str], title: str) -> None:
    """`grid` has a row for each layer, and a column for each position."""
    axes = figure.subplots()
    limit = max([1, *abs(grid.to_numpy()).ravel()])
    image = axes.imshow(grid, cmap="RdBu", vmin=-limit, vmax=limit, aspect="auto", origin="lower")
    names = [label(tokens[int(position)]) for position in grid.columns]
    axes.set_xticks(range(len(names)), names, rotation=50, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(grid)), grid.index)
    axes.set(xlabel="Token", ylabel="Layer", title=title)
    figure.colorbar(image, label="Share of the drop")
