"""The skip-trigrams of a head that are most worth reading."""

from collections.abc import Iterator
from itertools import product

import torch
from torch import Tensor

from qkov.analyses.tables.block import Block
from qkov.analyses.tables.patterns import CopyPatterns
from qkov.circuits.components import Head
from qkov.measures.corpus import FREQUENCY_POWER

SEARCHED = 3  # destinations and outputs of each source


def best_entries(block: Block) -> Block:
    """Only the first entries of each row, copied so that the block can be freed."""
    sources, *entries = block
    return Block(sources, *(rows[:, :SEARCHED].clone() for rows in entries))


def _joined(blocks: list[Block]) -> Block:
    return Block(*(torch.cat(parts).cpu() for parts in zip(*blocks, strict=True)))


def _places(
    patterns: CopyPatterns, source: int, dests: list[int], outs: list[int]
) -> tuple[int, int]:
    """The first of each, unless a later pair spells the source: its own token often comes first."""
    for dest_place, out_place in product(range(len(dests)), range(len(outs))):
        if patterns.split_word(source, dests[dest_place], outs[out_place]):
            return dest_place, out_place
    return 0, 0


def notable_rows(
    head: Head, blocks: list[Block], p: Tensor, count: int, patterns: CopyPatterns
) -> Iterator[dict[str, object]]:
    """Sources by max QK x max OV x p^0.1, each with a destination and an output."""
    labels = patterns.vocabulary.labels
    best = _joined(blocks)
    max_qk = best.qk[:, 0].clamp(min=0)
    max_ov = best.ov[:, 0].clamp(min=0)
    scores = max_qk * max_ov * p.cpu()[best.sources] ** FREQUENCY_POWER
    chosen = scores.argsort(descending=True, stable=True)[:count]
    chosen = chosen[scores[chosen] > 0]
    for rank, row in enumerate(chosen.tolist(), start=1):
        source = int(best.sources[row])
        dests = best.dests[row].tolist()
        outs = best.outs[row].tolist()
        dest_place, out_place = _places(patterns, source, dests, outs)
        dest = dests[dest_place]
        out = outs[out_place]
        yield {
            **head._asdict(),
            "rank": rank,
            "source_id": source,
            "source": labels[source],
            "dest_id": dest,
            "dest": labels[dest],
            "out_id": out,
            "out": labels[out],
            "qk": float(best.qk[row, dest_place]),
            "ov": float(best.ov[row, out_place]),
            "score": float(scores[row]),
            "pattern": patterns.name(source, dest, out),
        }
