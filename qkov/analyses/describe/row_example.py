"""One row of each head's OV table, to show what the head writes."""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.circuits.arrays import times
from qkov.circuits.components import Head
from qkov.engine.readout import standing_out
from qkov.measures.surrogate import Surrogate

WORDS = 1000  # of the commonest, among which the source is chosen
LEAST_LETTERS = 3  # shorter ones are mostly the starts of other words
SHOWN = 2  # outputs
# In standard deviations. By chance some of a row's 5,000 entries reach 4, but the run tests few.
IN_THE_ROW = 5.0
IN_THE_RUN = 3.0

Direction = Float[Tensor, " d_model"]


class RowExample(NamedTuple):
    """At most one of the lists has tokens."""

    tried_word: str
    raises: list[str]
    lowers: list[str]


class CommonTokens:
    """The part of the OV tables that lies between the commonest tokens, white space aside."""

    def __init__(self, surrogate: Surrogate) -> None:
        self.factors = surrogate.factors
        self.labels = surrogate.model.vocabulary.labels
        commonest: list[int] = surrogate.description.destinations.tolist()
        self.ids = [token for token in commonest if self.labels[token].strip()]
        words = filter(surrogate.model.vocabulary.is_word, self.ids)
        whole = [word for word in words if len(self.labels[word].strip()) >= LEAST_LETTERS]
        self.words = (whole or self.ids)[:WORDS]
        unembeddings = surrogate.model.weights.W_U.T[self.ids].float()
        self.W_U = (unembeddings - unembeddings.mean(0)).T

    def logits(self, directions: Float[Tensor, "*batch d_model"]) -> Float[Tensor, "*batch token"]:
        """Centred over these tokens."""
        logits: Tensor = times(directions, self.W_U)
        return logits

    def strongest_word(self, head: Head) -> int:
        """The one whose row has the entry of the largest size."""
        values = self.factors.E(head.layer).vectors[self.words] @ self.factors.W_V(head)
        rows = times(values, self.logits(self.factors.weights.W_O[head]))
        return self.words[int(rows.abs_().amax(1).argmax())]

    def borne_out(self, word: int, written: Direction, moved: Direction) -> RowExample:
        """The ends of the word's row that the real logits follow.

        The head writes `written` for that word, and the final stream has then `moved`.
        """
        row, change = self.logits(torch.stack([written, moved]))
        does_raise = row.max() >= -row.min()
        sign = 1 if does_raise else -1
        places = standing_out(sign * row, SHOWN, IN_THE_ROW)
        clear = places[sign * change[places] >= IN_THE_RUN * change.std()]
        outputs = [self.labels[self.ids[place]] for place in clear.tolist()]
        if does_raise:
            return RowExample(self.labels[word], raises=outputs, lowers=[])
        return RowExample(self.labels[word], raises=[], lowers=outputs)
