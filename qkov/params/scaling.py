"""What `auto` comes to: GPT-2 small's amount of work, and less for a larger model."""

from collections.abc import Callable
from typing import NamedTuple

GPT2_WEIGHTS = 124.5e6


class Scaled(NamedTuple):
    """A parameter that may be `auto`."""

    what: str
    amount: Callable[[float], float]  # of a model's size beside GPT-2's


def _by_root(usual: int, least: int, step: int = 1) -> Callable[[float], float]:
    """All of it up to twice GPT-2's size, and half of it at eight times, in whole steps."""

    def scaled(size: float) -> float:
        share = min(1, (size / 2) ** -0.5)
        return max(least, step * round(usual * share / step))

    return scaled


SCALED = {
    "corpus.run_tokens": Scaled(
        "Corpus tokens that the model runs on", _by_root(8192, least=2048, step=256)
    ),
    "describe.sampled_tokens": Scaled(
        "Tokens that the model writes, to fit on", _by_root(12288, least=6144, step=128)
    ),
    "describe.ablations": Scaled("Heads whose effect is measured", lambda size: 18 / size),
    "neurons.layers": Scaled(
        "The most layers whose neurons are described", lambda size: max(4, 40 / max(1, size / 1.5))
    ),
    "patching.budget": Scaled(
        "Sites patched exactly in each task", lambda size: max(64, 720 / size)
    ),
    "patching.edges": Scaled("Links patched exactly in each task", _by_root(48, least=12)),
    "graph.steps": Scaled("Steps of the search for each task's graph", _by_root(56, least=30)),
    "bugs.words": Scaled("Words searched for bugs", _by_root(2000, least=500, step=50)),
    "bugs.found": Scaled("Bugs tried in the running model", _by_root(12, least=3)),
    "induction.ablations": Scaled("Heads ablated on repeated tokens", _by_root(12, least=3)),
    "paths.windows": Scaled("Windows that the raw tables are tried on", _by_root(32, least=4)),
}


def amount(key: str, value: int | str, weights: float) -> int:
    """A parameter's number, for a model with so many weights."""
    if value != "auto":
        return int(value)
    return round(SCALED[key].amount(weights / GPT2_WEIGHTS))
