"""The skip-trigrams of a head that are most worth reading."""

from typing import Any

import torch
from torch import Tensor

from qkov.analysis.patterns import CopyPatterns
from qkov.analysis.tables import Block
from qkov.heads import Head
from qkov.maths.ranking import FREQUENCY_POWER

NOTABLE = (
    "layer:int head:int rank:int source_id:int source:text dest_id:int dest:text "
    "out_id:int out:text qk:float ov:float score:float pattern:text"
)


def best_entries(block: Block) -> Block:
    """Only the first entry of each row, copied so that the block can be freed."""
    return {name: v if v.ndim == 1 else v[:, 0].clone() for name, v in block.items()}


def notable_rows(
    head: Head, blocks: list[Block], p: Tensor, count: int, patterns: CopyPatterns
) -> list[dict[str, Any]]:
    """Sources by max QK x max OV x p^0.1, each with its best destination and output."""
    best = {name: torch.cat([block[name] for block in blocks]) for name in blocks[0]}
    score = (
        best["qk"].clamp(min=0) * best["ov"].clamp(min=0) * p[best["sources"]] ** FREQUENCY_POWER
    )
    labels, rows = patterns.vocabulary.labels, []
    for rank, n in enumerate(score.argsort(descending=True, stable=True)[:count], start=1):
        if score[n] > 0:
            source, dest, out = (int(best[name][n]) for name in ("sources", "qk_ids", "ov_ids"))
            rows.append(
                head._asdict()
                | {"rank": rank, "source_id": source, "dest_id": dest, "out_id": out}
                | {"source": labels[source], "dest": labels[dest], "out": labels[out]}
                | {"qk": float(best["qk"][n]), "ov": float(best["ov"][n]), "score": float(score[n])}
                | {"pattern": patterns.name(source, dest, out)}
            )
    return rows
