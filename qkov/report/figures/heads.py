"""Pictures with a mark for every head."""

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
    Figure,
    label,
)
from qkov.store.run import records

ROLES = {
    "induction": ("I", GREEN),
    "previous-token": ("P", ORANGE),
    "duplicate-token": ("D", PINK),
    "positional": ("N", YELLOW),
    "relation": ("R", BLUE),
    "copying": ("C", SKY),
    "suppressing": ("S", RED),
    "none found": ("", "#EEEEEE"),
}


def role_kind(role: str) -> str:
    """A role that is named after a pairs file is drawn as a relation."""
    return role if role in ROLES else "relation"


def _layers_by_heads(axes: Figure, heads: pd.DataFrame) -> None:
    axes.set(
        xlabel="Head",
        ylabel="Layer",
        xticks=heads["head"].unique()[:: 1 + heads["head"].max() // 8],
        yticks=heads["layer"].unique(),
    )
    axes.tick_params(length=0, labelsize=8)
    axes.spines[:].set_visible(False)


def _height(heads: pd.DataFrame) -> float:
    return max(2.0, 1.0 + 0.28 * heads["layer"].nunique())


def role_map(figure: Figure, heads: pd.DataFrame) -> None:
    from matplotlib.patches import Patch

    figure.set_size_inches(WIDTH, _height(heads))
    axes = figure.subplots()
    heads = heads.assign(role=heads["role"].map(role_kind))
    colours = [ROLES[role][1] for role in heads["role"]]
    axes.bar(heads["head"], 0.9, 0.94, heads["layer"] - 0.45, color=colours)
    for head in records(heads):
        axes.text(head.head, head.layer, ROLES[head.role][0], ha="center", va="center")
    axes.margins(0)
    axes.invert_yaxis()
    _layers_by_heads(axes, heads)
    shown = [(role, *look) for role, look in ROLES.items() if role in set(heads["role"])]
    patches = [
        Patch(color=colour, label=f"{letter} {role}".strip()) for role, letter, colour in shown
    ]
    figure.legend(handles=patches, loc="outside right upper")


def trust_map(figure: Figure, heads: pd.DataFrame, titles: dict[str, str]) -> None:
    figure.set_size_inches(WIDTH, max(2.0, 0.9 + 0.17 * heads["layer"].nunique()))
    (panels,) = figure.subplots(1, len(titles), sharey=True, squeeze=False)
    for axes, (column, title) in zip(panels, titles.items(), strict=True):
        grid = heads.pivot(index="layer", columns="head", values=column)
        image = axes.imshow(grid.astype(float), cmap="Blues", vmin=0, vmax=1, aspect="auto")
        axes.set_title(title)
        _layers_by_heads(axes, heads)
        axes.label_outer()
    figure.colorbar(image, ax=panels, label="Trust", extend="min")


def relation_map(figure: Figure, cells: pd.DataFrame, relations: list[str]) -> None:
    figure.set_size_inches(WIDTH, 1.3 + 0.22 * len(relations))
    panels, names = figure.subplots(1, 2, sharey=True), cells["name"].unique()
    for axes, column, title in zip(
        panels, ("accuracy", "reversed"), ("As given", "Turned round"), strict=True
    ):
        grid = cells.pivot(index="relation", columns="name", values=column).loc[relations, names]
        image = axes.imshow(grid, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        axes.set_xticks(range(len(names)), names, rotation=90)
        axes.set(title=title, xlabel="Head")
    panels[0].set_yticks(range(len(relations)), [label(name, 24, False) for name in relations])
    figure.colorbar(image, ax=panels, label="Pairs right")


def induction_plane(figure: Figure, heads: pd.DataFrame, threshold: float) -> None:
    figure.set_size_inches(WIDTH, 4.4)
    whole, corner = figure.subplots(1, 2)
    real = heads["is_induction"]
    inside = heads[(heads["ov_score"] >= threshold) & (heads["qk_score"] >= threshold)]
    for axes, low, title in (
        (whole, -1, "All heads after layer 0"),
        (corner, threshold, "The shaded corner"),
    ):
        axes.fill_between([threshold, 1], threshold, 1, color=BLUE, alpha=0.1, linewidth=0)
        axes.scatter(
            "qk_score", "ov_score", data=heads[~real], color=GREY, s=16, label="no induction"
        )
        axes.scatter(
            "qk_score",
            "ov_score",
            data=heads[real],
            color=GREEN,
            marker="^",
            s=45,
            label="does induction",
        )
        limits = (low - 0.04 * (1 - low) - 1e-3, 1 + 0.12 * (1 - low) + 1e-3)
        axes.set(xlim=limits, ylim=limits, title=title, ylabel="OV copy score")
        axes.set_xlabel("QK score through the previous-token head")
    placed: list[tuple[float, float]] = []
    for head in records(inside.sort_values("is_induction", ascending=False, kind="stable")):
        x, y = (value / max(1 - threshold, 1e-3) for value in (head.qk_score, head.ov_score))
        if all(abs(x - a) > 0.1 or abs(y - b) > 0.04 for a, b in placed):  # else it would overlap
            corner.annotate(
                head.name,
                (head.qk_score, head.ov_score),
                (0, 5),
                textcoords="offset points",
                size=7,
                ha="center",
            )
            placed.append((x, y))
    figure.legend(*whole.get_legend_handles_labels(), loc="outside upper center", ncols=2)
