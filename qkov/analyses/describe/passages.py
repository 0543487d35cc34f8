"""For each head, the held-out passages where it attends most to one token."""

from collections import defaultdict
from typing import NamedTuple

import torch

from qkov.analyses.describe.tables import PASSAGES
from qkov.analyses.describe.windows import Windows
from qkov.circuits.components import Head
from qkov.circuits.vocabulary import Vocabulary
from qkov.measures.resting import Mask
from qkov.models.run.shapes import Pattern
from qkov.store.table import Rows

PASSAGES_EACH = 3
SHORTEST_PASSAGE = 8


class Passage(NamedTuple):
    """A window up to a destination, and that destination's attention over it."""

    peak: float
    ids: list[int]
    is_text: list[bool]
    real: list[float]
    described: list[float]


class Passages:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.labels = vocabulary.labels
        self.can_be_seen = torch.tensor([bool(label.strip()) for label in self.labels])
        self.best: dict[Head, list[Passage]] = defaultdict(list)

    def add(self, layer: int, ids: Windows, text: Mask, real: Pattern, described: Pattern) -> None:
        """Each window offers the destination that gives one other word or sign most attention."""
        counts = self.can_be_seen[ids] & text
        on_earlier = real.tril(-1) * counts[:, None, None, :]
        peak_by_dest = on_earlier.amax(-1) * counts[:, None, :]
        peak_by_dest[..., :SHORTEST_PASSAGE] = 0
        peaks, dests = peak_by_dest.max(-1)
        for head in range(real.shape[1]):
            passages = self.best[Head(layer, head)]
            for window, dest in enumerate(dests[:, head].tolist()):
                upto_dest = slice(dest + 1)
                passage = Passage(
                    peak=float(peaks[window, head]),
                    ids=ids[window, upto_dest].tolist(),
                    is_text=text[window, upto_dest].tolist(),
                    real=real[window, head, dest, upto_dest].tolist(),
                    described=described[window, head, dest, upto_dest].tolist(),
                )
                passages.append(passage)
            passages.sort(key=lambda passage: -passage.peak)
            del passages[PASSAGES_EACH:]

    def rows(self) -> Rows:
        rows = [
            {
                **head._asdict(),
                "rank": rank,
                "position": position,
                "token_id": token,
                "token": self.labels[token],
                "resting": not passage.is_text[position],
                "attention": passage.real[position],
                "described": passage.described[position],
            }
            for head, passages in self.best.items()
            for rank, passage in enumerate(passages, start=1)
            for position, token in enumerate(passage.ids)
        ]
        return PASSAGES.rows(rows)
