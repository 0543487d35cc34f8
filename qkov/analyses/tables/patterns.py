"""The paper's four ways for a skip-trigram to copy."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import normalize

from qkov.circuits.vocabulary import Vocabulary

SIMILAR_QUANTILE = 0.9999
SAMPLED_TOKENS = 3000  # each of one half is paired with each of the other
SHORTEST_STEM = 4  # letters that a word must have, for a longer one to count as a form of it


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
