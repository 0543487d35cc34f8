"""Pictures of a task: which heads carry it, and how they are joined."""

import pandas as pd

from qkov.report.figures.style import BLUE, GREEN, GREY, ORANGE, PINK, RED, WIDTH, Figure, label
from qkov.store.run import records

KINDS = {"Q": ("queries", ORANGE, "-"), "K": ("keys", PINK, "--"), "V": ("values", GREEN, "-.")}
SENTENCE_LETTERS = 92


def effect_maps(figure: Figure, heads: pd.DataFrame) -> None:
    sites = list(heads.groupby("site", sort=False))
    figure.set_size_inches(WIDTH, max(1.8, 0.9 + 0.13 * heads["layer"].nunique()))
    panels, limit = figure.subplots(1, len(sites), sharey=True), heads["effect"].abs().max()
    for axes, (site, rows) in zip(panels, sites, strict=True):
        grid = rows.pivot(index="layer", columns="head", values="effect")
        image = axes.imshow(grid, cmap="RdBu", vmin=-limit, vmax=limit, aspect="auto")
        guessed = rows[~rows["exact"]]
        axes.scatter(guessed["head"], guessed["layer"], s=1, color=GREY, linewidths=0)
        axes.set(title=str(site).capitalize(), xlabel="Head")
        axes.locator_params(integer=True)
    panels[0].set_ylabel("Layer")
    figure.colorbar(image, ax=panels, label="Share of the gap")


def circuit(figure: Figure, heads: pd.DataFrame, edges: pd.DataFrame) -> None:
    """A head on each line, first layer at the top, with its sentence. Edges arc down the left."""
    from textwrap import fill

    from matplotlib.patches import Arc

    figure.set_size_inches(WIDTH, 0.6 + 0.36 * len(heads))
    axes, line = figure.subplots(), {name: n for n, name in enumerate(heads["name"])}
    for head in records(heads):
        box = {"boxstyle": "round", "facecolor": BLUE if head.effect > 0 else RED, "linewidth": 0}
        name = f"{head.name} {head.effect:+.2f}"
        axes.text(0.02, line[head.name], name, va="center", color="white", bbox=box, size=8)
        axes.text(
            0.46,
            line[head.name],
            fill(label(head.sentence, 200, False), SENTENCE_LETTERS),
            va="center",
            size=8,
        )
    for n, (kind, (reads, colour, dashes)) in enumerate(KINDS.items()):
        for edge in records(edges[edges["kind"] == kind]):
            top, bottom = line[edge.writer], line[edge.reader]
            reach = 0.3 + 1.5 * (bottom - top) / len(heads) + 0.06 * n
            look = {
                "color": colour,
                "linestyle": dashes,
                "linewidth": 0.5 + min(4, 12 * abs(edge.effect)),
            }
            axes.add_patch(
                Arc((0, (top + bottom) / 2), reach, bottom - top, theta1=90, theta2=270, **look)
            )
        axes.plot(
            [], [], color=colour, linestyle=dashes, label=f"feeds the {reads} of the lower head"
        )
    axes.set(xlim=(-1, 3), ylim=(len(heads) - 0.5, -0.5))
    axes.axis("off")
    figure.legend(loc="outside lower left", ncols=len(KINDS))
