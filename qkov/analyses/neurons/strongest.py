"""Each neuron's strongest places in a text, and how often it fires, gathered a batch at a time."""

import math

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.measures.neurons import AFTER, BEFORE, FIRING
from qkov.measures.resting import Mask

HIGH = 0.01  # the share of a neuron's activations above its 99th percentile
STRIDE = 3  # that percentile is of every so many tokens, since ranking them all is slow
Activations = Float[Tensor, "window pos neuron"]


class Strongest:
    """A gated neuron's activation has either sign. So it counts twice, the second time negated."""

    def __init__(self, n_neurons: int, is_gated: bool, n_passages: int, n_tokens: int) -> None:
        """For a text of so many tokens in all."""
        width = (1 + is_gated) * n_neurons
        self.is_gated = is_gated
        self.n_passages = n_passages
        self.n_highest = 1 + math.ceil(HIGH * n_tokens / (STRIDE - 1))
        self.n_sampled = 0
        self.n_tokens = 0
        self.n_firing = torch.zeros(width)
        self.highest = torch.zeros(width, 0)
        self.places = torch.zeros(width, 0, 2, dtype=torch.long)  # a window and a position
        self.peaks = torch.zeros(width, 0)
        self.around = torch.zeros(width, 0, BEFORE + 1 + AFTER)

    def add(self, activations: Activations, is_text: Mask, windows: Tensor) -> None:
        """`windows` are the batch's numbers. Each gives a neuron one passage at most."""
        values = torch.cat([activations, -activations], dim=2) if self.is_gated else activations
        on_text = values.masked_fill(~is_text[..., None], -torch.inf)
        self.n_tokens += int(is_text.sum())
        self.n_firing += (on_text > FIRING).sum((0, 1))
        sampled = values[:, ::STRIDE][is_text[:, ::STRIDE]]
        self.n_sampled += len(sampled)
        highest = torch.cat([self.highest, sampled.T], dim=1)
        self.highest = highest.topk(min(self.n_highest, highest.shape[1]), sorted=False).values

        peaks, positions = (by_window.T for by_window in on_text.max(1))
        stretch = positions[..., None] + torch.arange(-BEFORE, 1 + AFTER)
        within = stretch.clamp(0, values.shape[1] - 1)
        around = on_text.permute(2, 0, 1).gather(2, within)
        around = around.where((stretch == within) & around.isfinite(), 0)
        places = torch.stack([windows.expand_as(positions), positions], dim=-1)
        peaks = torch.cat([self.peaks, peaks], dim=1)
        best = peaks.argsort(dim=1, descending=True, stable=True)[:, : self.n_passages]
        self.peaks = peaks.gather(1, best)
        self.places = torch.cat([self.places, places], dim=1).take_along_dim(best[..., None], 1)
        self.around = torch.cat([self.around, around], dim=1).take_along_dim(best[..., None], 1)

    def columns(self) -> dict[str, Tensor]:
        """For each neuron, on the side where its activations go furthest."""
        n_neurons = len(self.peaks) // (1 + self.is_gated)
        side = self.peaks[:, 0].view(-1, n_neurons).argmax(0)
        chosen = side * n_neurons + torch.arange(n_neurons)
        sign = 1.0 - 2 * side
        n_high = max(1, math.ceil(HIGH * self.n_sampled))
        return {
            "sign": sign,
            "frequency": self.n_firing[chosen] / self.n_tokens,
            "high": sign * self.highest[chosen].topk(n_high).values[:, -1],
            "places": self.places[chosen],
            "around": sign[:, None, None] * self.around[chosen],
        }
