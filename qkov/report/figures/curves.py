"""Curves of what the model keeps, as heads are replaced, or paths or a graph's edges are added."""

from __future__ import annotations

from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from qkov.report.figures.style import BLUE, GREEN, GREY, ORANGE, PINK, RED, SKY, WIDTH, label

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

LOSS = "Loss (nats per token)"
RUNGS = ["Position", "+ the two tokens", "+ the token before"]
BAR_WIDTH = 0.4

COLOURS = (BLUE, RED, GREEN, PINK, ORANGE, SKY)
MARKERS = "osD^v"  # one fewer than the colours, so that many tasks look different
SCORES = {"kept": ("Share of the gap kept", 1), "miss": ("Miss", 0)}  # with the whole model's


def substitution_losses(figure: Figure, trials: pd.DataFrame) -> None:
    """The loss as more heads are replaced, and as their descriptions know more."""
    figure.set_size_inches(WIDTH, 2.8)
    by_count, by_rung = figure.subplots(1, 2, sharey=True)
    model_loss = trials["model_loss"].iloc[0]

    with_all_terms = trials[trials["terms"] == trials["terms"].iloc[-1]]
    counts = [0, *with_all_terms["heads"]]
    by_count.plot(counts, [model_loss, *with_all_terms["loss"]], "o-", color=BLUE)
    by_count.set(xlabel="Heads replaced, best described first", xticks=counts, ylabel=LOSS)

    with_all_heads = trials[trials["heads"] == trials["heads"].max()]
    by_rung.plot(RUNGS, with_all_heads["loss"], "o-", color=BLUE)
    by_rung.set_xlabel("What the descriptions know, with all heads replaced")
    by_rung.set_xlim(-0.5, len(RUNGS) - 0.5)

    for axes in (by_count, by_rung):
        axes.axhline(model_loss, color=GREY, linestyle="--", label="the untouched model")
    by_count.legend()


def _loss_by_order(axes: Axes, orders: pd.DataFrame) -> None:
    errors = orders["loss_error"].fillna(0)
    axes.errorbar(orders["order"], orders["loss"], yerr=errors, fmt="o-", color=BLUE, capsize=3)
    axes.axhline(orders["model_loss"].iloc[0], color=GREY, linestyle="--", label="the model")
    axes.set(xlabel="Paths up to this order", ylabel=LOSS, xticks=orders["order"])
    axes.legend()


def _gain_by_head(axes: Axes, heads: pd.DataFrame) -> None:
    places = np.arange(len(heads))
    left = places - BAR_WIDTH / 2
    right = places + BAR_WIDTH / 2
    errors = heads["gain_error"].fillna(0)
    axes.bar(left, heads["gain"], BAR_WIDTH, yerr=errors, color=BLUE, label="all paths")
    axes.bar(right, heads["bos_gain"], BAR_WIDTH, color=GREY, label="of which from BOS")
    axes.axhline(0, color="black", linewidth=0.5)
    axes.set_xticks(places, heads["name"], rotation=90)
    axes.set(xlabel="Head", ylabel="Share of the gain at order 1 (nats)")
    axes.legend()


def path_orders(figure: Figure, orders: pd.DataFrame, heads: pd.DataFrame) -> None:
    losses, gains = figure.subplots(1, 2, width_ratios=(1, 2))
    _loss_by_order(losses, orders)
    _gain_by_head(gains, heads)


def graph_curves(figure: Figure, curves: pd.DataFrame, summaries: pd.DataFrame) -> None:
    """A line for each task, with a mark for the graph that is reported."""
    figure.set_size_inches(WIDTH, 2.8)
    panels = figure.subplots(1, len(SCORES))
    for axes, (score, (title, whole_model)) in zip(panels, SCORES.items(), strict=True):
        axes.axhline(whole_model, color=GREY, linewidth=0.6, linestyle=":")
        marks = []
        for task, colour, marker in zip(summaries["task"], cycle(COLOURS), cycle(MARKERS)):
            curve = curves[(curves["task"] == task) & (curves["edges"] > 0)]
            chosen = summaries[summaries["task"] == task]
            axes.plot(curve["edges"], curve[score], color=colour, linewidth=1.2)
            marks += axes.plot(chosen["edges"], chosen[score], color=colour, marker=marker)
        axes.set(xscale="log", xlabel="Edges", ylabel=title)
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.xaxis.set_minor_formatter("")
    names = [label(task, most=24, spaces=False) for task in summaries["task"]]
    figure.legend(marks, names, loc="outside right upper")


def trust_by_layer(figure: Figure, layers: pd.DataFrame) -> None:
    """From neurons/layers."""
    figure.set_size_inches(WIDTH, 2.4)
    axes = figure.subplots()
    axes.plot(
        layers["layer"], layers["trusted"], "o-", color=BLUE, label="Tables describe what they read"
    )
    axes.plot(
        layers["layer"],
        layers["writing"],
        "s-",
        color=ORANGE,
        label="Raise or lower a token clearly",
    )
    axes.set(xlabel="Layer", ylabel="Share of its neurons", xticks=layers["layer"], ylim=(0, 1.05))
    figure.legend(loc="outside right upper")
