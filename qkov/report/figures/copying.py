"""Eigenvalue discs and copy scores."""

import numpy as np
import pandas as pd

from qkov.report.figures.style import BLUE, GREY, RED, WIDTH, Figure

DECADES = 3


def discs(figure: Figure, values: pd.DataFrame) -> None:
    """One disc for each `title`. The rim is that head's largest magnitude."""
    groups = list(values.groupby("title", sort=False))
    columns = min(5, len(groups))
    rows = -(-len(groups) // columns)
    figure.set_size_inches(WIDTH, 1.95 * rows + 0.4)
    for n, (title, head) in enumerate(groups, start=1):
        z = head["real"].to_numpy() + 1j * head["imag"].to_numpy()
        radius = np.log10(np.maximum(abs(z) / abs(z).max(), 10.0**-DECADES)) + DECADES
        colours = GREY if str(title).startswith("random") else np.where(z.real > 0, BLUE, RED)
        axes = figure.add_subplot(rows, columns, n, projection="polar")
        axes.scatter(np.angle(z), radius, s=10, c=colours, alpha=0.7, linewidths=0, zorder=3)
        axes.set(title=title, ylim=(0, DECADES + 0.2))
        axes.set_xticks(np.arange(4) * np.pi / 2, ["+", "", "−", ""])
        axes.set_yticks(range(1, DECADES + 1), [""] * DECADES)
        axes.tick_params(pad=-3)
        axes.spines["polar"].set_visible(False)
    figure.supxlabel(
        "Angle: direction in the complex plane. Radius: log magnitude, ×10 from ring to ring, "
        "with the head's largest on the outer ring.",
        fontsize=9,
    )


def scores(figure: Figure, heads: pd.DataFrame, band: tuple[float, float]) -> None:
    axes = figure.subplots()
    axes.axhspan(*band, color=GREY, alpha=0.35, linewidth=0, label="range of the random heads")
    colours = np.where(heads["copy_score"] > 0, BLUE, RED)
    if len(heads) <= 16:
        axes.bar(heads["name"], heads["copy_score"], color=colours)
        axes.set_xlabel("Head")
    else:
        x = heads["layer"] + 0.7 * ((heads["head"] + 0.5) / (heads["head"].max() + 1) - 0.5)
        axes.scatter(x, heads["copy_score"], c=colours, s=16)
        axes.set(xlabel="Layer (its heads from left to right)", xticks=heads["layer"].unique())
    axes.axhline(0, color="black", linewidth=0.5)
    axes.set(ylabel="Copy score", ylim=(-1.08, 1.08))
    figure.legend(loc="outside upper right")
