"""Attention by distance."""

import pandas as pd

from qkov.report.figures.style import WIDTH, Figure

TITLES = {"weights": "From positions alone", "text": "On the corpus"}


def by_distance(figure: Figure, attention: pd.DataFrame, names: list[str]) -> None:
    figure.set_size_inches(WIDTH, 1.2 + 0.25 * len(names))
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (basis, title) in zip(panels, TITLES.items(), strict=True):
        rows = attention[attention["basis"] == basis]
        grid = rows.pivot(index="name", columns="distance", values="attention").loc[names]
        image = axes.imshow(grid, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        for y, values in enumerate(grid.to_numpy()):
            for x, value in enumerate(values):
                if value >= 0.05:
                    colour = "white" if value > 0.55 else "black"
                    axes.text(x, y, f"{value:.2f}", ha="center", va="center", color=colour, size=7)
        axes.set(title=title, xlabel="Tokens back", xticks=range(grid.shape[1]))
    panels[0].set_yticks(range(len(names)), names)
    panels[0].set_ylabel("Head")
    figure.colorbar(image, ax=panels, label="Attention")
