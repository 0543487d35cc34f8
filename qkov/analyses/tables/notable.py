"""The skip-trigrams of a head that are most worth reading."""

from itertools import product
from typing import Any

import torch
from torch import Tensor

from qkov.analyses.tables.patterns import CopyPatterns
from qkov.circuits.components import Head
from qkov.measures.corpus import FREQUENCY_POWER

Block = dict[str, Tensor]  # sources; qk and ov, the scores; qk_ids and ov_ids
SEARCHED = 3  # destinations and outputs of each source


def best_entries(block: Block) -> Block:
    """Only the first entries of each row, copied so that the block can be freed."""
    return {name: v if v.ndim == 1 else v[:, :SEARCHED].clone() for name, v in block.items()}


def _places(
    patterns: CopyPatterns, source: int, dests: list[int], outs: list[int]
) -> tuple[int, int]:
    """The first of each, unless a later pair spells the source: its own token often comes first."""
    pairs = product(range(len(dests)), range(len(outs)))
    return next(
        ((i, j) for i, j in pairs if patterns.split_word(source, dests[i], outs[j])), (0, 0)
    )


def notable_rows(
    head: Head, blocks: list[Block], p: Tensor, count: int, patterns: CopyPatterns
) -> list[dict[str, Any]]:
    """Sources by max QK x max OV x p^0.1, each with a destination and an output."""
    best = {name: torch.cat([block[name] for block in blocks]).cpu() for name in blocks[0]}
    qk, ov = best["qk"], best["ov"]
    score = (
        qk[:, 0].clamp(min=0) * ov[:, 0].clamp(min=0) * p.cpu()[best["sources"]] ** FREQUENCY_POWER
    )
    labels, rows = patterns.vocabulary.labels, []
    for rank, n in enumerate(score.argsort(descending=True, stable=True)[:count], start=1):
        if score[n] > 0:
            source = int(best["sources"][n])
            dests, outs = best["qk_ids"][n].tolist(), best["ov_ids"][n].tolist()
            i, j = _places(patterns, source, dests, outs)
            dest, out = dests[i], outs[j]
            rows.append(
                head._asdict()
                | {"rank": rank, "source_id": source, "dest_id": dest, "out_id": out}
                | {"source": labels[source], "dest": labels[dest], "out": labels[out]}
                | {"qk": float(qk[n, i]), "ov": float(ov[n, j]), "score": float(score[n])}
                | {"pattern": patterns.name(source, dest, out)}
            )
    return rows
