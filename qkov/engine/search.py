"""Ranking candidates, such as edges, so that every start of the ranking stays near the model.

Each candidate has a score, and a run keeps those that score highest. The gradient of the run's miss
in their masks then moves the scores. How many are kept is drawn anew each time, which is the idea
of MAttr (arXiv 2609.25518).
"""

from collections.abc import Callable, Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor

Scores = Float[Tensor, " candidate"]
Masks = Float[Tensor, "size in_play"]

SHARPEST = 2  # the scores' factor inside the sigmoid, which grows to this by half way
# Of the steps. Later ones run whole candidates, since many faint ones can stand in for a real one.
SOFT_SHARE = 0.3
GOLDEN_RATIO = (1 + 5**0.5) / 2  # whose multiples spread evenly, wherever they are cut off
BISECTIONS = 30
SATURATED = 20  # a sigmoid's argument, at which it is 0 or 1


def log_sizes(gradients: Tensor) -> Tensor:
    """Scores to start from."""
    return gradients.abs().clamp(min=torch.finfo().tiny).log()


def soft_top(scores: Scores, size: float) -> Scores:
    """sigmoid(score - t), with t such that they sum to `size`. The gradient allows for t."""
    fixed = scores.detach()
    low = fixed.min() - SATURATED
    high = fixed.max() + SATURATED
    for _ in range(BISECTIONS):
        threshold = (low + high) / 2
        is_too_low = (fixed - threshold).sigmoid().sum() > size
        low = torch.where(is_too_low, threshold, low)
        high = torch.where(is_too_low, high, threshold)
    masks = (fixed - threshold).sigmoid()
    slopes = (masks * (1 - masks)).clamp(min=torch.finfo().tiny)
    drift = (scores - fixed) @ slopes / slopes.sum()  # 0, with the threshold's gradient
    return (scores - threshold - drift).sigmoid()


def _hard_top(masks: Scores, size: float) -> Scores:
    return torch.zeros_like(masks).index_fill(0, masks.topk(round(size)).indices, 1)


def size_at(turn: int, smallest: float, largest: float) -> float:
    """Sizes that are evenly spread on a log scale, however many turns there are."""
    return float(smallest * (largest / smallest) ** (turn * GOLDEN_RATIO % 1))


class MaskSearch:
    def __init__(self, start: Scores, n_steps: int, learning_rate: float) -> None:
        self.n_steps = n_steps
        self.n_taken = 0
        self._scores = start.clone().requires_grad_()
        self._optimiser = torch.optim.Adam([self._scores], lr=learning_rate)
        self._later_scores = torch.zeros_like(start)

    @property
    def settled(self) -> float:
        """From 0 at the start to 1 from half way on."""
        return min(1, 2 * self.n_taken / self.n_steps)

    def in_play(self, at_first: int, at_last: int) -> Int[Tensor, " in_play"]:
        """The places of the best candidates, of which there are fewer as the search settles."""
        count = round(at_first * (at_last / at_first) ** self.settled)
        return self._scores.argsort(descending=True)[:count]

    def step(
        self,
        in_play: Int[Tensor, " in_play"],
        sizes: Sequence[float],
        miss_gradient: Callable[[Masks], Masks],
    ) -> None:
        """Try so many of the candidates, once for each size. The gradient needs no scale."""
        with torch.enable_grad():
            sharpened = self._scores[in_play] * SHARPEST**self.settled
            masks = torch.stack([soft_top(sharpened, size) for size in sizes])
        run_with = masks.detach()
        if self.n_taken >= SOFT_SHARE * self.n_steps:
            run_with = torch.stack(list(map(_hard_top, run_with, sizes)))
        gradient = miss_gradient(run_with)
        self._optimiser.zero_grad()
        masks.backward(gradient)
        self._optimiser.step()
        if self.n_taken >= self.n_steps // 2:
            self._later_scores += self._scores.detach()
        self.n_taken += 1

    @property
    def scores(self) -> Scores:
        """Their means over the later half of the steps.

        The last step's would do worse: a few large candidates keep crossing each size, to and fro.
        """
        return self._later_scores / (self.n_steps - self.n_steps // 2)
