"""Searching one head for crossed pairs.

If a source makes a head raise out_1 at dest_1 and out_2 at dest_2, it raises out_2 at dest_1
too. That is a bug when the two pairs are plausible and their crosses are not.
"""

from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

COMPETITORS = 10  # a source competes for attention with about this many ordinary tokens
DESTS, OUTS, PAIRS = 12, 8, 16  # kept for each source
MOST_NATS = 3.0  # beyond this, being likelier or less likely than usual counts for no more


@dataclass(frozen=True)
class Crossings:
    """The best crossing of each source. Columns are the first pair and the second."""

    score: Float[Tensor, " sources"]
    dests: Int[Tensor, "sources 2"]
    outs: Int[Tensor, "sources 2"]


def best_crossings(
    qk: Float[Tensor, "sources dests"],
    ov: Float[Tensor, "sources outs"],
    p: Float[Tensor, " sources"],
    lift: Float[Tensor, "dests outs"],
) -> Crossings:
    """`lift` is log p(out | dest) - log p(out). A score of 0 means that there is no crossing.

    Both tables are taken beside an ordinary source, since what a head does for every source is
    no skip-trigram.
    """
    p = p / p.sum()
    ordinary = (qk + p.log()[:, None]).logsumexp(0)
    attention, dests = (
        (qk - ordinary - torch.tensor(COMPETITORS).log()).sigmoid().topk(min(DESTS, qk.shape[1]))
    )
    raised, outs = (ov - p @ ov).clamp(min=0).topk(min(OUTS, ov.shape[1]))
    lift = lift.clamp(-MOST_NATS, MOST_NATS)
    plausible = lift[dests[:, :, None], outs[:, None, :]].clamp(min=0)
    merit = (attention[:, :, None] * raised[:, None, :] * plausible).flatten(1)
    merit, pairs = merit.topk(min(PAIRS, merit.shape[1]))
    dests, outs = dests.gather(1, pairs // outs.shape[1]), outs.gather(1, pairs % outs.shape[1])

    implausible = (-lift[dests[:, :, None], outs[:, None, :]]).clamp(min=0)
    score = (
        torch.minimum(merit[:, :, None], merit[:, None, :]) * (implausible * implausible.mT).sqrt()
    )
    best, where = score.flatten(1).max(1)
    chosen = torch.stack([where // merit.shape[1], where % merit.shape[1]], dim=1)
    return Crossings(best, dests.gather(1, chosen), outs.gather(1, chosen))
