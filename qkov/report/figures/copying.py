"""Eigenvalue discs and copy scores, and the paper's test for induction heads that rests on them.

That test sets a copying OV circuit against a matching QK circuit.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from qkov.report.figures.style import BLUE, GREEN, GREY, RED, WIDTH

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

DISCS_IN_A_ROW = 5
DECADES = 3  # of magnitude, from a disc's centre to its rim
MOST_BARS = 16  # more heads are drawn as points, by layer
LAYER_WIDTH = 0.7  # over which a layer's points are spread

LEAST_SPAN = 1e-3  # of a panel, for a threshold of 1
# The width and height that a name and a mark take, as shares of the corner.
NAME_SIZE = np.array([0.13, 0.04])
MARK_SIZE = np.array([0.025, 0.03])
SIDES = ((0, 1), (1, 0), (0, -1), (-1, 0))  # of a mark, in the order in which its name tries them


def _disc(axes: Axes, title: str, eigenvalues: pd.DataFrame) -> None:
    values = eigenvalues["real"].to_numpy() + 1j * eigenvalues["imag"].to_numpy()
    beside_largest = abs(values) / abs(values).max()
    radii = DECADES + np.log10(np.maximum(beside_largest, 10.0**-DECADES))
    colours = GREY if title.startswith("random") else np.where(values.real > 0, BLUE, RED)
    axes.scatter(np.angle(values), radii, s=10, c=colours, alpha=0.7, linewidths=0, zorder=3)
    axes.set(title=title, ylim=(0, DECADES + 0.2))
    right_angles = np.arange(4) * np.pi / 2
    axes.set_xticks(right_angles, ["+", "", "−", ""])
    axes.set_yticks(range(1, DECADES + 1), [""] * DECADES)
    axes.tick_params(pad=-3)
    axes.spines["polar"].set_visible(False)


def eigenvalue_discs(figure: Figure, eigenvalues: pd.DataFrame) -> None:
    """One disc for each `title`. The rim is that head's largest magnitude."""
    by_title = eigenvalues.groupby("title", sort=False)
    n_columns = min(DISCS_IN_A_ROW, len(by_title))
    n_rows = math.ceil(len(by_title) / n_columns)
    figure.set_size_inches(WIDTH, 1.95 * n_rows + 0.4)
    for place, (title, of_head) in enumerate(by_title, start=1):
        axes = figure.add_subplot(n_rows, n_columns, place, projection="polar")
        _disc(axes, str(title), of_head)
    figure.supxlabel(
        "Angle: direction in the complex plane. Radius: log magnitude, ×10 from ring to ring, "
        "with the head's largest on the outer ring.",
        fontsize=9,
    )


def copy_scores(figure: Figure, heads: pd.DataFrame, random_range: tuple[float, float]) -> None:
    axes = figure.subplots()
    axes.axhspan(
        *random_range, color=GREY, alpha=0.35, linewidth=0, label="range of the random heads"
    )
    colours = np.where(heads["copy_score"] > 0, BLUE, RED)
    if len(heads) <= MOST_BARS:
        axes.bar(heads["name"], heads["copy_score"], color=colours)
        axes.set_xlabel("Head")
    else:
        n_heads = heads["head"].max() + 1
        from_middle = (heads["head"] + 0.5) / n_heads - 0.5
        places = heads["layer"] + LAYER_WIDTH * from_middle
        axes.scatter(places, heads["copy_score"], c=colours, s=16)
        axes.set(xlabel="Layer (its heads from left to right)", xticks=heads["layer"].unique())
    axes.axhline(0, color="black", linewidth=0.5)
    axes.set(ylabel="Copy score", ylim=(-1.08, 1.08))
    figure.legend(loc="outside upper right")


def _panel(axes: Axes, heads: pd.DataFrame, threshold: float, lowest: float) -> None:
    """The scores from `lowest` to 1, with the corner beyond the threshold shaded."""
    axes.fill_between([threshold, 1], threshold, 1, color=BLUE, alpha=0.1, linewidth=0)
    others = heads[~heads["is_induction"]]
    axes.scatter(others["qk_score"], others["ov_score"], color=GREY, s=16, label="no induction")
    real = heads[heads["is_induction"]]
    axes.scatter(
        real["qk_score"], real["ov_score"], color=GREEN, marker="^", s=45, label="does induction"
    )
    span = 1 - lowest
    limits = (lowest - 0.04 * span - LEAST_SPAN, 1 + 0.15 * span + LEAST_SPAN)
    axes.set(xlim=limits, ylim=limits, ylabel="OV copy score")
    axes.set_xlabel("QK score through the previous-token head")


def _name_heads(corner: Axes, heads: pd.DataFrame, threshold: float) -> None:
    """Those whose names hide no mark and no other name, starting with those that do induction."""
    span = max(1 - threshold, LEAST_SPAN)
    inside = heads[(heads["ov_score"] >= threshold) & (heads["qk_score"] >= threshold)]
    inside = inside.sort_values("is_induction", ascending=False, kind="stable")
    marks = inside[["qk_score", "ov_score"]].to_numpy() / span
    reach = (NAME_SIZE + MARK_SIZE) / 2
    taken = [(mark, 0.99 * reach) for mark in marks]
    for name, mark in zip(inside["name"], marks, strict=True):
        for centre in mark + SIDES * reach:
            if not any((abs(centre - other) < room).all() for other, room in taken):
                qk_score, ov_score = centre * span
                corner.text(qk_score, ov_score, name, size=7, ha="center", va="center")
                taken.append((centre, NAME_SIZE))
                break


def induction_plane(figure: Figure, heads: pd.DataFrame, threshold: float) -> None:
    figure.set_size_inches(WIDTH, 4.4)
    whole, corner = figure.subplots(1, 2)
    whole.set_title("All heads after layer 0")
    _panel(whole, heads, threshold, lowest=-1)
    corner.set_title("The shaded corner")
    _panel(corner, heads, threshold, lowest=threshold)
    _name_heads(corner, heads, threshold)
    figure.legend(*whole.get_legend_handles_labels(), loc="outside upper center", ncols=2)
