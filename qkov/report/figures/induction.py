"""The paper's test for induction heads: a copying OV circuit against a matching QK circuit."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from qkov.report.figures.style import (
    BLUE,
    GREEN,
    GREY,
    WIDTH,
)
from qkov.store.run import records

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

LEAST_SPAN = 1e-3  # of a panel, for a threshold of 1
NAME_WIDTH = 0.1  # the room that a head's name takes, as a share of the corner
NAME_HEIGHT = 0.04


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
    limits = (lowest - 0.04 * span - LEAST_SPAN, 1 + 0.12 * span + LEAST_SPAN)
    axes.set(xlim=limits, ylim=limits, ylabel="OV copy score")
    axes.set_xlabel("QK score through the previous-token head")


def _name_heads(corner: Axes, heads: pd.DataFrame, threshold: float) -> None:
    """As many as do not overlap, those that do induction first."""
    span = max(1 - threshold, LEAST_SPAN)
    inside = heads[(heads["ov_score"] >= threshold) & (heads["qk_score"] >= threshold)]
    named: list[tuple[float, float]] = []
    for head in records(inside.sort_values("is_induction", ascending=False, kind="stable")):
        overlaps = any(
            abs(head.qk_score - qk) <= NAME_WIDTH * span
            and abs(head.ov_score - ov) <= NAME_HEIGHT * span
            for qk, ov in named
        )
        if not overlaps:
            point = (head.qk_score, head.ov_score)
            corner.annotate(
                head.name, point, xytext=(0, 5), textcoords="offset points", size=7, ha="center"
            )
            named.append(point)


def induction_plane(figure: Figure, heads: pd.DataFrame, threshold: float) -> None:
    figure.set_size_inches(WIDTH, 4.4)
    whole, corner = figure.subplots(1, 2)
    whole.set_title("All heads after layer 0")
    _panel(whole, heads, threshold, lowest=-1)
    corner.set_title("The shaded corner")
    _panel(corner, heads, threshold, lowest=threshold)
    _name_heads(corner, heads, threshold)
    figure.legend(*whole.get_legend_handles_labels(), loc="outside upper center", ncols=2)
