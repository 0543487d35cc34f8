"""A picture of which heads carry a task."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from qkov.report.figures.style import GREY, WIDTH

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
