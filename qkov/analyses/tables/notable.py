"""The skip-trigrams of a head that are most worth reading, and the paper's four ways to copy."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import normalize

from qkov.circuits.components import Head
from qkov.circuits.vocabulary import Vocabulary
from qkov.measures.corpus import FREQUENCY_POWER

SIMILAR_QUANTILE = 0.9999
SAMPLED_TOKENS = 3000  # each of one half is paired with each of the other
SHORTEST_STEM = 4  # letters that a word must have, for a longer one to count as a form of it

SEARCHED = 3  # destinations and outputs of each source


class Block(NamedTuple):
    """One head's top entries for some sources, the best first."""

    sources: Int[Tensor, " source"]
    qk: Float[Tensor, "source k"]
    dests: Int[Tensor, "source k"]
    ov: Float[Tensor, "source k"]
    outs: Int[Tensor, "source k"]


class CopyPatterns:
    """Tokens are similar if they are spelt alike, or lie closer than 99.99% of random pairs.

    Tokens that merely go together, as " less" and " than" do, lie closer than 99.9%.
    """

    def __init__(self, vocabulary: Vocabulary, E: Float[Tensor, "vocab d_model"]) -> None:
        self.vocabulary = vocabulary
        self.E = E
        self.mean = E.mean(0)
        shuffled = torch.randperm(len(E), generator=torch.Generator().manual_seed(0), device="cpu")
        left, right = self._directions(shuffled[:SAMPLED_TOKENS]).chunk(2)
        self.threshold = float((left @ right.T).quantile(SIMILAR_QUANTILE))

    def _directions(self, tokens: Tensor | list[int]) -> Tensor:
        return normalize(self.E[tokens] - self.mean)

    def _spelt_alike(self, first: int, second: int) -> bool:
        words = [self.vocabulary.labels[token].strip().lower() for token in (first, second)]
        shorter, longer = sorted(words, key=len)
        if len(shorter) >= SHORTEST_STEM:
            return longer.startswith(shorter)
        return shorter == longer and shorter != ""

    def similar(self, first: int, second: int) -> bool:
        if self._spelt_alike(first, second):
            return True
        left, right = self._directions([first, second])
        return float(left @ right) > self.threshold

    def name(self, source: int, dest: int, out: int) -> str | None:
        if out == source:
            return "same token"
        if pattern := self.split_word(source, dest, out):
            return pattern
        return "similar token" if self.similar(source, out) else None

    def split_word(self, source: int, dest: int, out: int) -> str | None:
        """The two patterns in which the destination is the start of the source."""
        labels = self.vocabulary.labels
        word = labels[source].strip()
        start = labels[dest].strip()
        if not (0 < len(start) < len(word) and word.lower().startswith(start.lower())):
            return None
        rest = word[len(start) :]
        if labels[out].lower() == rest.lower():
            return "rest of word"
        if not labels[out].startswith(" ") and self.similar(self.vocabulary.pieces(rest)[0], out):
            return "similar to rest"
        return None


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
            **patterns.vocabulary.columns(source=source, dest=dest, out=out),
            "qk": float(best.qk[row, dest_place]),
            "ov": float(best.ov[row, out_place]),
            "score": float(scores[row]),
            "pattern": patterns.name(source, dest, out),
        }
