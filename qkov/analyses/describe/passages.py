"""For each head, the held-out passages where it attends most to one token, and typical ones."""

from collections import defaultdict
from typing import NamedTuple

import torch

from qkov.analyses.describe.schema import PASSAGES, TYPICAL_PASSAGES
from qkov.circuits.components import Head
from qkov.circuits.vocabulary import Vocabulary
from qkov.measures.resting import Mask
from qkov.models.run.shapes import Pattern, Windows
from qkov.store.table import Rows, Table

PASSAGES_EACH = 3
TYPICAL_EACH = 2
TYPICAL_AMONG = 32  # windows, so that memory does not grow with the text
SHORTEST_PASSAGE = 8


class Passage(NamedTuple):
    """A window up to a destination, and that destination's attention over it."""

    peak: float
    ids: list[int]
    is_text: list[bool]
    real: list[float]
    described: list[float]


def _middle(passages: list[Passage]) -> list[Passage]:
    start = max(0, len(passages) - TYPICAL_EACH) // 2
    return sorted(passages, key=lambda one: one.peak)[start : start + TYPICAL_EACH]


class Passages:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.labels = vocabulary.labels
        self.can_be_seen = torch.tensor([bool(label.strip()) for label in self.labels])
        self.best: dict[Head, list[Passage]] = defaultdict(list)
        self.medians: dict[Head, list[Passage]] = defaultdict(list)

    def add(self, layer: int, ids: Windows, text: Mask, real: Pattern, described: Pattern) -> None:
        """Destinations are ranked by the most attention that they give one other word or sign."""
        counts = self.can_be_seen[ids] & text
        on_earlier = real.tril(-1) * counts[:, None, None, :]
        counts[:, :SHORTEST_PASSAGE] = False
        peaks = on_earlier.amax(-1) * counts[:, None, :]
        highest = peaks.argmax(-1).tolist()
        in_order = peaks.masked_fill(~counts[:, None, :], torch.inf).argsort(dim=-1, stable=True)

        def passage(window: int, head: int, dest: int) -> Passage:
            upto_dest = slice(dest + 1)
            return Passage(
                peak=float(peaks[window, head, dest]),
                ids=ids[window, upto_dest].tolist(),
                is_text=text[window, upto_dest].tolist(),
                real=real[window, head, dest, upto_dest].tolist(),
                described=described[window, head, dest, upto_dest].tolist(),
            )

        for head in range(real.shape[1]):
            best = self.best[Head(layer, head)]
            medians = self.medians[Head(layer, head)]
            for window, n_counted in enumerate(counts.sum(1).tolist()):
                best.append(passage(window, head, highest[window][head]))
                if n_counted and len(medians) < TYPICAL_AMONG:
                    median = int(in_order[window, head, n_counted // 2])
                    medians.append(passage(window, head, median))
            best.sort(key=lambda one: -one.peak)
            del best[PASSAGES_EACH:]

    def rows(self) -> list[Rows]:
        typical = {head: _middle(medians) for head, medians in self.medians.items()}
        return [self._rows(PASSAGES, self.best), self._rows(TYPICAL_PASSAGES, typical)]

    def _rows(self, table: Table, by_head: dict[Head, list[Passage]]) -> Rows:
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
            for head, passages in by_head.items()
            for rank, passage in enumerate(passages, start=1)
            for position, token in enumerate(passage.ids)
        ]
        return table.rows(rows)
