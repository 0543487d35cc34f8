"""Whether an OV table holds: does a head that reads a source move the logits as its row says?

1. Make each head read a few ordinary words, and the common word whose row is strongest.
2. Correlate the logits' changes with the ordinary words' rows.
3. Keep the ends of the strongest row that the run bears out, to show what the head writes.
"""

import math
from typing import NamedTuple

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from qkov.circuits.arrays import times
from qkov.circuits.components import Head
from qkov.engine.edits import Edit, locate
from qkov.engine.metrics import Metric
from qkov.engine.readout import standing_out
from qkov.engine.run import JOINING_SITES, ModelRun
from qkov.measures.corpus import evenly_spread
from qkov.measures.resting import is_text
from qkov.measures.surrogate import Surrogate
from qkov.models.run.model import Model
from qkov.models.run.norms import centre
from qkov.models.run.shapes import Stream, Windows
from qkov.runtime.progress import progress

WORDS = 1000  # of the commonest, among which the source is chosen
LEAST_LETTERS = 3  # shorter ones are mostly the starts of other words
SHOWN = 2  # outputs
# In standard deviations. By chance some of a row's 5,000 entries reach 4, but the run tests few.
IN_THE_ROW = 5.0
IN_THE_RUN = 3.0

Direction = Float[Tensor, " d_model"]

ATTENTION = 0.3  # at which the source is read
SOURCES = 3
SOURCE_RANKS = slice(100, 3000)  # among the commonest tokens
# In GPT-2 small. A larger model has fewer.
DESTINATIONS = 24
LEAST_DESTINATIONS = 6
PASSAGE_TOKENS = 24  # that end in a destination

Written = Float[Tensor, "head source d_model"]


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
        whole = surrogate.model.vocabulary.words(self.ids, LEAST_LETTERS)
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


def tried_sources(surrogate: Surrogate) -> list[int]:
    """Ordinary words, the same for every head."""
    commonest = surrogate.description.destinations.tolist()
    words = surrogate.model.vocabulary.words(commonest[SOURCE_RANKS]) or commonest
    return [words[place] for place in evenly_spread(len(words), SOURCES)]


def passages_of(model: Model, held_out: Windows) -> Windows:
    first = model.arch.first
    length = min(PASSAGE_TOKENS, held_out.shape[1] - first)
    pieces = held_out[:, first:].unfold(dimension=1, size=length, step=length).flatten(0, 1)
    wanted = max(LEAST_DESTINATIONS, round(DESTINATIONS / math.sqrt(max(1, model.arch.size))))
    pieces = pieces[evenly_spread(len(pieces), wanted)]
    return torch.cat([held_out[:1, :first].expand(len(pieces), -1), pieces], dim=1)


class NormedFinal(Metric):
    """The normed final stream at the last position, in which the logits are linear."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def linear(self, value: Stream) -> Float[Tensor, "*trials passage d_model"]:
        return self.model.norm(value[..., -1, :])


class ForcedReading:
    """The model's runs on some passages, with a head made to read a word at their ends."""

    def __init__(self, model: Model, held_out: Windows) -> None:
        ids = passages_of(model, held_out)
        whole = ModelRun(model, ids, (*JOINING_SITES, "key", "value"))
        self.run = whole.at(torch.full((len(ids), 1), ids.shape[1] - 1))
        self.is_counted = is_text(whole.recording)[:, -1].float()

    def moved(self, head_values: dict[Head, Float[Tensor, "source d_head"]]) -> Written:
        """How far the normed final stream moves for each value, summed over the passages."""
        model = self.run.model
        trials = [
            [Edit(locate(model, head), (ATTENTION * value).add)]
            for head, values in head_values.items()
            for value in values
        ]
        metric = NormedFinal(model)
        moved = self.run.trials(trials, metric) - metric(self.run.recording.final)
        return (self.is_counted @ moved).view(len(head_values), -1, model.arch.d_model)


def row_columns(surrogate: Surrogate, held_out: Windows) -> dict[str, object]:
    """Each head's `row_trust`, and one row of its table that the run bears out.

    The trust is the correlation of the mean change in the commonest tokens' logits with the
    source's row. The row that is shown is chosen for its strength, and so is no part of the trust.
    """
    model = surrogate.model
    factors = surrogate.factors
    common = CommonTokens(surrogate)
    sources = tried_sources(surrogate)
    reading = ForcedReading(model, held_out)
    unembeddings = model.weights.W_U.T[surrogate.description.destinations].float()

    trusts = []
    examples: list[RowExample] = []
    for layer in progress("describe: rows", range(model.arch.n_layers), "layer"):
        heads = [Head(layer, head) for head in range(model.arch.n_heads)]
        strongest = [common.strongest_word(head) for head in heads]
        values = {
            head: factors.E(layer).vectors[[*sources, word]] @ factors.W_V(head)
            for head, word in zip(heads, strongest, strict=True)
        }
        written = torch.stack(list(values.values())) @ model.weights.W_O[layer]
        moved = reading.moved(values)
        rows = centre(written[:, :-1] @ unembeddings.T)
        changes = centre(moved[:, :-1] @ unembeddings.T)
        trusts.append(torch.cosine_similarity(changes, rows, dim=-1).mean(-1))
        examples += map(common.borne_out, strongest, written[:, -1], moved[:, -1])
    return {"row_trust": torch.cat(trusts), **pd.DataFrame(examples)}
