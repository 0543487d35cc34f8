"""Who pushed a prompt's answer."""

import numpy as np
import pandas as pd

from qkov.report.figures.style import BLUE, RED, Figure, label

MOST_POSITIONS = 24


def pushes(figure: Figure, parts: pd.DataFrame, grid: pd.DataFrame, tokens: list[str]) -> None:
    """`parts` has a name and a push. `grid` has a row for each head, a column for each position."""
    totals, sources = figure.subplots(1, 2, width_ratios=(2, 3))
    totals.barh(parts["name"], parts["push"], color=np.where(parts["push"] > 0, BLUE, RED))
    totals.axvline(0, color="black", linewidth=0.5)
    totals.invert_yaxis()
    totals.set(xlabel="Push on the logit", title="By component")
    if grid.empty:
        sources.remove()
        return
    grid = grid[sorted(grid.abs().max().nlargest(MOST_POSITIONS).index)]
    limit = max(abs(grid.to_numpy()).max(), 1e-6)
    image = sources.imshow(grid, cmap="RdBu", vmin=-limit, vmax=limit, aspect="auto")
    names = [label(tokens[int(position)]) for position in grid.columns]
    sources.set_xticks(range(len(names)), names, rotation=50, ha="right", rotation_mode="anchor")
    sources.set_yticks(range(len(grid)), grid.index)
    sources.set(xlabel="Source token", title="By head and source")
    figure.colorbar(image, label="Push on the logit")
