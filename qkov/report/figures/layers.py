"""Pictures of how layers work together."""

import pandas as pd

from qkov.report.figures.style import BLUE, GREY, WIDTH, Figure


def substitution_losses(figure: Figure, trials: pd.DataFrame) -> None:
    figure.set_size_inches(WIDTH, 2.8)
    by_count, by_rung = figure.subplots(1, 2, sharey=True)
    own, every = trials["model_loss"].iloc[0], trials[trials["heads"] == trials["heads"].max()]
    whole = trials[trials["terms"] == trials["terms"].iloc[-1]]
    by_count.plot([0, *whole["heads"]], [own, *whole["loss"]], "o-", color=BLUE)
    by_count.set(xlabel="Heads replaced, best described first", xticks=[0, *whole["heads"]])
    by_count.set_ylabel("Loss (nats per token)")
    by_rung.plot(
        ["Position", "+ the two tokens", "+ the token before"], every["loss"], "o-", color=BLUE
    )
    by_rung.set(xlabel="What the descriptions know, with all heads replaced", xlim=(-0.5, 2.5))
    for axes in (by_count, by_rung):
        axes.axhline(own, color=GREY, linestyle="--", label="the untouched model")
    by_count.legend()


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
