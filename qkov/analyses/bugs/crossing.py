"""Searching heads for crossed pairs.

If a source makes a head raise out_1 at dest_1 and out_2 at dest_2, it raises out_2 at dest_1
too. That is a bug when the two pairs are plausible and their crosses are not.
"""

import math
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from qkov.runtime.threads import one_to_a_core

COMPETITORS = 10  # a source competes for attention with about this many ordinary tokens
# For each head and source, so many of the best are kept at each step.
KEPT_DESTS = 12
KEPT_OUTS = 8
KEPT_PAIRS = 16
MOST_NATS = 3.0  # beyond this, being likelier or less likely than usual counts for no more
COMMON_POWER = 0.25  # on p(out | dest): a model's odds for rare pairs are mostly noise
BLOCK_ENTRIES = 7 * 2**20  # few enough that the allocator reuses their memory


class DestOutPairs(NamedTuple):
    merit: Float[Tensor, "head source pair"]
    dests: Int[Tensor, "head source pair"]
    outs: Int[Tensor, "head source pair"]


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
    p_source = p_source / p_source.sum()
    p_dest = p_dest / p_dest.sum()
    ordinary_score = (qk + p_source.log()[:, None]).logsumexp(1, keepdim=True)
    attention = (qk - ordinary_score - math.log(COMPETITORS)).sigmoid()
    values = values - (p_source @ values)[:, None]

    usual_log_p = (log_p + p_dest.log()[:, None]).logsumexp(0)
    lift = (log_p - usual_log_p).clamp(-MOST_NATS, MOST_NATS)
    plausible = lift.clamp(min=0) * (COMMON_POWER * log_p).exp()
    implausible = (-lift).clamp(min=0)

    n_heads, n_sources, n_dests = qk.shape
    block_size = max(1, BLOCK_ENTRIES // (max(n_heads, n_dests) * outputs.shape[2]))

    def of_block(start: int) -> Crossings:
        sources = slice(start, start + block_size)
        pairs = _best_pairs(attention[:, sources], values[:, sources] @ outputs, plausible)
        return _best_crossing(pairs, implausible)

    blocks = one_to_a_core(of_block, range(0, n_sources, block_size))
    return Crossings(
        score=torch.cat([block.score for block in blocks], dim=1),
        dests=torch.cat([block.dests for block in blocks], dim=1),
        outs=torch.cat([block.outs for block in blocks], dim=1),
    )


def _best_pairs(
    attention: Float[Tensor, "head source dest"],
    ov: Float[Tensor, "head source out"],
    plausible: Float[Tensor, "dest out"],
) -> DestOutPairs:
    """A pair counts by its head's push times that of all heads together.

    A narrow head raises many unrelated tokens by accident, and those cancel between heads.
    """
    together = torch.einsum("hsd,hso->sdo", attention, ov).clamp_(min=0)
    top_attention, dests = attention.topk(min(KEPT_DESTS, attention.shape[2]))
    top_ov, outs = ov.topk(min(KEPT_OUTS, ov.shape[2]))

    # Each of these destinations with each of these outputs: [head, source, dest, out].
    source = torch.arange(len(together))[:, None, None]
    dest = dests[..., :, None]
    out = outs[..., None, :]
    push = top_attention[..., :, None] * top_ov.clamp(min=0)[..., None, :]
    merit = (push * together[source, dest, out] * plausible[dest, out]).flatten(2)

    top_merit, places = merit.topk(min(KEPT_PAIRS, merit.shape[2]))
    n_outs = outs.shape[2]
    return DestOutPairs(
        top_merit, dests.gather(2, places // n_outs), outs.gather(2, places % n_outs)
    )


def _best_crossing(pairs: DestOutPairs, implausible: Float[Tensor, "dest out"]) -> Crossings:
    """Two pairs count by the weaker of them, and by how wrong both their crosses are."""
    wrongness = implausible[pairs.dests[..., :, None], pairs.outs[..., None, :]]
    weaker = torch.minimum(pairs.merit[..., :, None], pairs.merit[..., None, :])
    score = weaker * (wrongness * wrongness.mT).sqrt()
    best, place = score.flatten(2).max(2)
    n_pairs = pairs.merit.shape[2]
    chosen = torch.stack([place // n_pairs, place % n_pairs], dim=2)
    return Crossings(best, pairs.dests.gather(2, chosen), pairs.outs.gather(2, chosen))
