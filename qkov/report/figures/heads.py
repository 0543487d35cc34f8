"""Maps with a cell or a row for every head."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from qkov.report.figures.style import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PINK,
    RED,
    SKY,
    WIDTH,
    YELLOW,
    label,
)
from qkov.store.run import records

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

BASES = {"weights": "From positions alone", "text": "On the corpus"}
LEAST_WRITTEN = 0.05  # the attention from which a cell shows its number
DARK = 0.55  # and from which that number has to be white


class RoleLook(NamedTuple):
    letter: str
    colour: str


NO_ROLE = "none found"
ROLES = {
    "induction": RoleLook("I", GREEN),
    "previous-token": RoleLook("P", ORANGE),
    "duplicate-token": RoleLook("D", PINK),
    "positional": RoleLook("N", YELLOW),
    "relation": RoleLook("R", BLUE),
    "copying": RoleLook("C", SKY),
    "suppressing": RoleLook("S", RED),
    NO_ROLE: RoleLook("", "#EEEEEE"),
}
MOST_HEAD_TICKS = 8
CELL_WIDTH = 0.94  # a little under 1, which leaves a gap between cells
CELL_HEIGHT = 0.9


def role_kind(role: str) -> str:
    """A role that is named after a pairs file is drawn as a relation."""
    return role if role in ROLES else "relation"


def _label_layers_and_heads(axes: Axes, heads: pd.DataFrame) -> None:
    tick_step = 1 + heads["head"].max() // MOST_HEAD_TICKS
    axes.set(
        xlabel="Head",
        ylabel="Layer",
        xticks=heads["head"].unique()[::tick_step],
        yticks=heads["layer"].unique(),
    )
    axes.tick_params(length=0, labelsize=8)
    axes.spines[:].set_visible(False)


def role_map(figure: Figure, heads: pd.DataFrame) -> None:
    from matplotlib.patches import Patch

    figure.set_size_inches(WIDTH, max(2.0, 1.0 + 0.28 * heads["layer"].nunique()))
    axes = figure.subplots()
    heads = heads.assign(role=heads["role"].map(role_kind))
    axes.bar(
        heads["head"],
        height=CELL_HEIGHT,
        width=CELL_WIDTH,
        bottom=heads["layer"] - CELL_HEIGHT / 2,
        color=[ROLES[role].colour for role in heads["role"]],
    )
    for head in records(heads):
        axes.text(head.head, head.layer, ROLES[head.role].letter, ha="center", va="center")
    axes.margins(0)
    axes.invert_yaxis()
    _label_layers_and_heads(axes, heads)
    present = set(heads["role"])
    swatches = [
        Patch(color=look.colour, label=f"{look.letter} {role}".strip())
        for role, look in ROLES.items()
        if role in present
    ]
    figure.legend(handles=swatches, loc="outside right upper")


def trust_map(figure: Figure, heads: pd.DataFrame, titles: dict[str, str]) -> None:
    """A panel for each column that `titles` names."""
    figure.set_size_inches(WIDTH, max(2.0, 0.9 + 0.17 * heads["layer"].nunique()))
    (panels,) = figure.subplots(1, len(titles), sharey=True, squeeze=False)
    for axes, (column, title) in zip(panels, titles.items(), strict=True):
        grid = heads.pivot(index="layer", columns="head", values=column)
        image = axes.imshow(grid.astype(float), cmap="Blues", vmin=0, vmax=1, aspect="auto")
        axes.set_title(title)
        _label_layers_and_heads(axes, heads)
        axes.label_outer()
    figure.colorbar(image, ax=panels, label="Trust", extend="min")


def relation_map(figure: Figure, cells: pd.DataFrame, relations: list[str]) -> None:
    """Relations by heads, once with the pairs as given and once with them turned round."""
    titles = {"accuracy": "As given", "reversed": "Turned round"}
    figure.set_size_inches(WIDTH, 1.3 + 0.22 * len(relations))
    panels = figure.subplots(1, len(titles), sharey=True)
    names = cells["name"].unique()
    for axes, (column, title) in zip(panels, titles.items(), strict=True):
        grid = cells.pivot(index="relation", columns="name", values=column).loc[relations, names]
        image = axes.imshow(grid, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        axes.set_xticks(range(len(names)), names, rotation=90)
        axes.set(title=title, xlabel="Head")
    labels = [label(relation, most=24, spaces=False) for relation in relations]
    panels[0].set_yticks(range(len(relations)), labels)
    figure.colorbar(image, ax=panels, label="Pairs right")


def _write_values(axes: Axes, grid: pd.DataFrame) -> None:
    for (row, column), value in np.ndenumerate(grid.to_numpy()):
        if value >= LEAST_WRITTEN:
            colour = "white" if value > DARK else "black"
            axes.text(column, row, f"{value:.2f}", ha="center", va="center", color=colour, size=7)


def by_distance(figure: Figure, attention: pd.DataFrame, names: list[str]) -> None:
    figure.set_size_inches(WIDTH, 1.2 + 0.25 * len(names))
    panels = figure.subplots(1, len(BASES), sharey=True)
    for axes, (basis, title) in zip(panels, BASES.items(), strict=True):
        rows = attention[attention["basis"] == basis]
        grid = rows.pivot(index="name", columns="distance", values="attention").loc[names]
        image = axes.imshow(grid, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        _write_values(axes, grid)
        axes.set(title=title, xlabel="Tokens back", xticks=range(len(grid.columns)))
    panels[0].set_yticks(range(len(names)), names)
    panels[0].set_ylabel("Head")
    figure.colorbar(image, ax=panels, label="Attention")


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
