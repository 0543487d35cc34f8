"""The figures of a comparison."""

import numpy as np
import pandas as pd

from qkov.report.figures.style import BLUE, GREY, ORANGE, WIDTH, Figure, label

COLUMNS = 4


def scores(figure: Figure, heads: pd.DataFrame) -> None:
    """A panel for each score, a point for each head. The one that moved most is named."""
    panels = list(heads.groupby("score", sort=True))
    columns, rows = min(COLUMNS, len(panels)), -(-len(panels) // COLUMNS)
    figure.set_size_inches(WIDTH * max(columns, 2) / COLUMNS, 2.4 * rows)
    for n, (name, part) in enumerate(panels, start=1):
        axes = figure.add_subplot(rows, columns, n)
        first = part.iloc[0]
        axes.axline((first["a"], first["a"]), slope=1, color=GREY, linewidth=0.5)
        axes.scatter(part["a"], part["b"], s=14, color=BLUE)
        axes.annotate(first["name"], (first["a"], first["b"]), (3, 3), textcoords="offset points")
        axes.locator_params(nbins=4)
        axes.set(title=name, xlabel="In A", ylabel="In B")


def turnover(figure: Figure, heads: pd.DataFrame) -> None:
    """A line of points for each table, with a point for each head."""
    axes = figure.subplots()
    figure.set_size_inches(WIDTH, 1.0 + 0.35 * heads["table"].nunique())
    axes.scatter(100 * heads["turnover"], heads["table"], color=BLUE, alpha=0.5, clip_on=False)
    axes.margins(y=0.2)
    axes.invert_yaxis()
    axes.set(xlim=(0, 100), xlabel="Rows that are in only one run (%), a point for each head")


def pushes(figure: Figure, parts: pd.DataFrame, prompt: str) -> None:
    axes, places = figure.subplots(), np.arange(len(parts))
    axes.bar(places - 0.2, parts["a"].fillna(0), 0.4, color=ORANGE, label="A")
    axes.bar(places + 0.2, parts["b"].fillna(0), 0.4, color=BLUE, label="B")
    axes.axhline(0, color="black", linewidth=0.5)
    axes.set_xticks(places, parts["name"])
    axes.set(title=label(prompt, 60), xlabel="Component", ylabel="Push on the logit")
    axes.legend()
