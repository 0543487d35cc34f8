"""Whether an OV table holds: does a head that reads a source move the logits as its row says?"""

import math

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.describe.row_example import CommonTokens, RowExample
from qkov.circuits.components import Head
from qkov.measures.resting import is_text
from qkov.measures.spread import evenly_spread
from qkov.measures.surrogate import Surrogate
from qkov.models.run.cache import KVCache
from qkov.models.run.model import Model
from qkov.models.run.norms import centre
from qkov.models.run.shapes import Windows
from qkov.runtime.progress import progress

ATTENTION = 0.3  # at which the source is read
SOURCES = 3
SOURCE_RANKS = slice(100, 3000)  # among the commonest tokens
# In GPT-2 small. A larger model has fewer.
DESTINATIONS = 24
LEAST_DESTINATIONS = 6
PASSAGE_TOKENS = 24  # that end in a destination

Written = Float[Tensor, "head source d_model"]


def tried_sources(surrogate: Surrogate) -> list[int]:
    """Ordinary words, the same for every head."""
    commonest = surrogate.description.destinations.tolist()
    words = list(filter(surrogate.model.vocabulary.is_word, commonest[SOURCE_RANKS])) or commonest
    return [words[place] for place in evenly_spread(len(words), SOURCES)]


def passages_of(model: Model, held_out: Windows) -> Windows:
    first = model.arch.first
    length = min(PASSAGE_TOKENS, held_out.shape[1] - first)
    pieces = held_out[:, first:].unfold(dimension=1, size=length, step=length).flatten(0, 1)
    wanted = max(LEAST_DESTINATIONS, round(DESTINATIONS / math.sqrt(max(1, model.arch.size))))
    pieces = pieces[evenly_spread(len(pieces), wanted)]
    return torch.cat([held_out[:1, :first].expand(len(pieces), -1), pieces], dim=1)


class Reading:
    """The model's runs on some passages, with a head made to read a word at their ends."""

    def __init__(self, surrogate: Surrogate, held_out: Windows) -> None:
        self.model = surrogate.model
        ids = passages_of(self.model, held_out)
        self.trace = self.model.trace(ids, "stream", "key", "value", "output")
        self.last = torch.full((len(ids), 1), ids.shape[1] - 1)

    def moved(self, layer: int, written: Written) -> Written:
        """How far the normed final stream moves, summed over the passages."""
        model = self.model
        trace = self.trace
        summed = model.attention.sum_heads(layer, trace.output[layer][:, :, -1:])
        # The axes are head, source, passage, one position, and the stream's.
        from_heads = model.attention.norm_sum(layer, summed + ATTENTION * written[:, :, None, None])
        stream = model.add_residuals(layer, trace.stream[layer][:, -1:], from_heads)
        final = model.run_from(layer + 1, stream, self.last, KVCache(trace.key, trace.value))
        moved = model.norm(final[..., 0, :]) - model.norm(trace.final[:, -1])
        return is_text(trace)[:, -1].float() @ moved


def row_columns(surrogate: Surrogate, held_out: Windows) -> dict[str, object]:
    """Each head's `row_trust`, and one row of its table that the run bears out.

    The trust is the correlation of the mean change in the commonest tokens' logits with the
    source's row. The row that is shown is chosen for its strength, and so is no part of the trust.
    """
    model = surrogate.model
    factors = surrogate.factors
    common = CommonTokens(surrogate)
    sources = tried_sources(surrogate)
    reading = Reading(surrogate, held_out)
    unembeddings = model.weights.W_U.T[surrogate.description.destinations].float()

    def written_by(head: Head, strongest: int) -> Float[Tensor, "source d_model"]:
        read = factors.E(head.layer).vectors[[*sources, strongest]]
        written: Tensor = read @ factors.W_V(head) @ model.weights.W_O[head]
        return written

    trusts = []
    examples: list[RowExample] = []
    for layer in progress("describe: rows", range(model.arch.n_layers), "layer"):
        heads = [Head(layer, head) for head in range(model.arch.n_heads)]
        strongest = [common.strongest_word(head) for head in heads]
        written = torch.stack(list(map(written_by, heads, strongest)))
        moved = reading.moved(layer, written)
        rows = centre(written[:, :-1] @ unembeddings.T)
        changes = centre(moved[:, :-1] @ unembeddings.T)
        trusts.append(torch.cosine_similarity(changes, rows, dim=-1).mean(-1))
        examples += map(common.borne_out, strongest, written[:, -1], moved[:, -1])
    by_column = dict(zip(RowExample._fields, map(list, zip(*examples, strict=True)), strict=True))
    return {"row_trust": torch.cat(trusts), **by_column}
