"""Pictures of how layers work together."""

import pandas as pd

from qkov.core.run import records
from qkov.report.figures.style import BLUE, GREEN, GREY, RED, WIDTH, Figure

KINDS = {"Q": BLUE, "K": RED, "V": GREEN}


def composition_graph(figure: Figure, links: pd.DataFrame, layers: int, heads: int) -> None:
    figure.set_size_inches(WIDTH, max(2.8, 1.2 + 0.27 * layers))
    panels = figure.subplots(1, 3, sharey=True)
    excess = (links["score"] - links["baseline"]).clip(lower=0)
    links = links.assign(width=0.2 + 3 * excess / max(excess.max(), 1e-9))
    for axes, (kind, colour) in zip(panels, KINDS.items(), strict=True):
        axes.scatter(
            [*range(heads)] * layers, sorted([*range(layers)] * heads), s=8, color=GREY, alpha=0.5
        )
        for link in records(links[links["kind"] == kind]):
            ends = (link.from_head, link.to_head), (link.from_layer, link.to_layer)
            axes.plot(*ends, "-o", color=colour, linewidth=link.width, markersize=4, alpha=0.7)
        axes.set(
            title=f"{kind}-composition", xlabel="Head", xticks=range(heads), yticks=range(layers)
        )
    panels[0].set_ylabel("Layer (each link runs downwards)")
    panels[0].invert_yaxis()


def path_orders(figure: Figure, orders: pd.DataFrame, heads: pd.DataFrame) -> None:
    losses, shares = figure.subplots(1, 2, width_ratios=(1, 2))
    losses.errorbar(
        orders["order"],
        orders["loss"],
        orders["loss_error"].fillna(0),
        fmt="o-",
        color=BLUE,
        capsize=3,
    )
    losses.axhline(orders["model_loss"].iloc[0], color=GREY, linestyle="--", label="the model")
    losses.set(
        xlabel="Paths up to this order", ylabel="Loss (nats per token)", xticks=orders["order"]
    )
    losses.legend()
    x = heads.index.to_numpy()
    shares.bar(
        x - 0.2,
        heads["gain"],
        0.4,
        yerr=heads["gain_error"].fillna(0),
        color=BLUE,
        label="all paths",
    )
    shares.bar(x + 0.2, heads["bos_gain"], 0.4, color=GREY, label="of which from BOS")
    shares.axhline(0, color="black", linewidth=0.5)
    shares.set_xticks(x, heads["name"], rotation=90)
    shares.set(xlabel="Head", ylabel="Share of the gain at order 1 (nats)")
    shares.legend()
