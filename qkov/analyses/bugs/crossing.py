"""Searching heads for crossed pairs.

If a source makes a head raise out_1 at dest_1 and out_2 at dest_2, it raises out_2 at dest_1
too. That is a bug when the two pairs are plausible and their crosses are not.
"""

from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

COMPETITORS = 10  # a source competes for attention with about this many ordinary tokens
DESTS, OUTS, PAIRS = 12, 8, 16  # kept for each head and source
MOST_NATS = 3.0  # beyond this, being likelier or less likely than usual counts for no more
COMMON_POWER = 0.25  # on p(out | dest): a model's odds for rare pairs are mostly noise
BLOCK_ENTRIES = 2**24


class Crossings(NamedTuple):
    """The best crossing of each head and source: its first pair and its second."""

    score: Float[Tensor, "head source"]
    dests: Int[Tensor, "head source 2"]
    outs: Int[Tensor, "head source 2"]


def best_crossings(
    qk: Float[Tensor, "head source dest"],
    values: Float[Tensor, "head source d_head"],
    outputs: Float[Tensor, "head d_head out"],
    p_source: Float[Tensor, " source"],
    p_dest: Float[Tensor, " dest"],
    log_p: Float[Tensor, "dest out"],
) -> Crossings:
    """OV is values @ outputs, and `log_p` is log p(out | dest). A score of 0 is no crossing.

    Both tables are taken beside an ordinary source, since what a head does for every source is
    no skip-trigram.
    """
    p_source, p_dest = p_source / p_source.sum(), p_dest / p_dest.sum()
    ordinary = (qk + p_source.log()[:, None]).logsumexp(1, keepdim=True)
    attention = (qk - ordinary - torch.tensor(COMPETITORS).log()).sigmoid()
    values = values - (p_source @ values)[:, None]
    lift = (log_p - (log_p + p_dest.log()[:, None]).logsumexp(0)).clamp(-MOST_NATS, MOST_NATS)
    plausible = lift.clamp(min=0) * (COMMON_POWER * log_p).exp()
    size = max(1, BLOCK_ENTRIES // (max(qk.shape[0], qk.shape[2]) * outputs.shape[2]))
    blocks = [
        _best(reads, writes @ outputs, plausible, (-lift).clamp(min=0))
        for reads, writes in zip(attention.split(size, 1), values.split(size, 1), strict=True)
    ]
    return Crossings(*(torch.cat(parts, 1) for parts in zip(*blocks, strict=True)))


def _best(
    attention: Float[Tensor, "head source dest"],
    ov: Float[Tensor, "head source out"],
    plausible: Float[Tensor, "dest out"],
    implausible: Float[Tensor, "dest out"],
) -> Crossings:
    """A pair counts by its head's push times that of all heads together.

    A narrow head raises many unrelated tokens by accident, and those cancel between heads.
    """
    together = torch.einsum("hsd,hso->sdo", attention, ov).clamp(min=0)
    attention, dests = attention.topk(min(DESTS, attention.shape[2]))
    raised, outs = ov.topk(min(OUTS, ov.shape[2]))
    source, pair = torch.arange(len(together))[:, None, None], _grid(dests, outs)
    push = attention[..., None] * raised.clamp(min=0)[..., None, :]
    merit = (push * together[source, *pair] * plausible[pair]).flatten(2)
    merit, kept = merit.topk(min(PAIRS, merit.shape[2]))
    dests, outs = dests.gather(2, kept // outs.shape[2]), outs.gather(2, kept % outs.shape[2])

    crossed = implausible[_grid(dests, outs)]
    score = torch.minimum(*_grid(merit, merit)) * (crossed * crossed.mT).sqrt()
    best, where = score.flatten(2).max(2)
    chosen = torch.stack([where // merit.shape[2], where % merit.shape[2]], dim=2)
    return Crossings(best, dests.gather(2, chosen), outs.gather(2, chosen))


def _grid(down: Tensor, across: Tensor) -> tuple[Tensor, Tensor]:
    return down[..., :, None], across[..., None, :]
