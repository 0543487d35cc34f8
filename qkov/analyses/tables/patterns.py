"""The paper's four ways for a skip-trigram to copy."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import normalize

from qkov.circuits.vocabulary import Vocabulary

SIMILAR_QUANTILE = 0.9999


class CopyPatterns:
    """Tokens are similar if they are spelt alike, or lie closer than 99.99% of random pairs.

    Tokens that merely go together, as " less" and " than" do, lie closer than 99.9%.
    """

    def __init__(self, vocabulary: Vocabulary, E: Float[Tensor, "vocab d_model"]) -> None:
        self.vocabulary, self.E, self.mean = vocabulary, E, E.mean(0)
        drawn = torch.randperm(len(E), generator=torch.Generator().manual_seed(0), device="cpu")[
            :3000
        ]
        left, right = normalize(E[drawn] - self.mean).chunk(2)
        self.threshold = float((left @ right.T).quantile(SIMILAR_QUANTILE))

    def similar(self, a: int, b: int) -> bool:
        one, other = sorted((self.vocabulary.labels[t].strip().lower() for t in (a, b)), key=len)
        if one and (one == other or (len(one) >= 4 and other.startswith(one))):
            return True
        left, right = normalize(self.E[[a, b]] - self.mean)
        return float(left @ right) > self.threshold

    def name(self, source: int, dest: int, out: int) -> str | None:
        if out == source:
            return "same token"
        split = self.split_word(source, dest, out)
        return split or ("similar token" if self.similar(source, out) else None)

    def split_word(self, source: int, dest: int, out: int) -> str | None:
        """The two patterns in which the destination is the start of the source."""
        word, start, ending = (self.vocabulary.labels[t] for t in (source, dest, out))
        word, start = word.strip(), start.strip()
        if start and len(start) < len(word) and word.lower().startswith(start.lower()):
            rest = word[len(start) :]
            if ending.lower() == rest.lower():
                return "rest of word"
            if not ending.startswith(" ") and self.similar(self.vocabulary.pieces(rest)[0], out):
                return "similar to rest"
        return None
