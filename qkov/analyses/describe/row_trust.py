"""Whether an OV table holds: does a head that reads a source move the logits as its row says?"""

import math

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.describe.windows import Windows
from qkov.circuits.components import Head
from qkov.measures.described import Described
from qkov.measures.resting import is_text
from qkov.measures.spread import evenly_spread
from qkov.models.run.cache import KVCache
from qkov.models.run.model import Model
from qkov.models.run.norms import centre
from qkov.runtime.progress import progress

ATTENTION = 0.3  # at which the source is read
SOURCES = 3
SOURCE_RANKS = slice(100, 3000)  # among the commonest tokens
# In GPT-2 small. A larger model has fewer.
DESTINATIONS = 24
LEAST_DESTINATIONS = 6
PASSAGE_TOKENS = 24  # that end in a destination


def tried_sources(described: Described) -> list[int]:
    """Ordinary words, the same for every head."""
    commonest = described.description.destinations.tolist()
    words = list(filter(described.model.vocabulary.is_word, commonest[SOURCE_RANKS])) or commonest
    return [words[place] for place in evenly_spread(len(words), SOURCES)]


def passages_of(model: Model, held_out: Windows) -> Windows:
    first = model.arch.first
    length = min(PASSAGE_TOKENS, held_out.shape[1] - first)
    pieces = held_out[:, first:].unfold(dimension=1, size=length, step=length).flatten(0, 1)
    wanted = max(LEAST_DESTINATIONS, round(DESTINATIONS / math.sqrt(max(1, model.arch.size))))
    pieces = pieces[evenly_spread(len(pieces), wanted)]
    return torch.cat([held_out[:1, :first].expand(len(pieces), -1), pieces], dim=1)


def row_trust(described: Described, held_out: Windows) -> Float[Tensor, "layer head"]:
    """The correlation of the mean change in the commonest tokens' logits with the source's row."""
    model = described.model
    arch = model.arch
    factors = described.factors
    sources = tried_sources(described)
    ids = passages_of(model, held_out)
    trace = model.trace(ids, "stream", "key", "value", "output")
    cache = KVCache(trace.key, trace.value)
    last = torch.full((len(ids), 1), ids.shape[1] - 1)
    counts = is_text(trace)[:, -1].float()
    unembeddings = model.weights.W_U.T[described.description.destinations].float()

    trust = torch.zeros(arch.n_layers, arch.n_heads)
    for layer in progress("describe: rows", range(arch.n_layers), "layer"):
        heads = [Head(layer, head) for head in range(arch.n_heads)]
        read = factors.E(layer).vectors[sources]
        written = torch.stack(
            [read @ factors.W_V(head) @ model.weights.W_O[head] for head in heads]
        )
        summed = model.attention.sum_heads(layer, trace.output[layer][:, :, -1:])
        # The axes are head, source, passage, one position, and the stream's.
        from_heads = model.attention.norm_sum(layer, summed + ATTENTION * written[:, :, None, None])
        stream = model.add_residuals(layer, trace.stream[layer][:, -1:], from_heads)
        final = model.run_from(layer + 1, stream, last, cache)
        moved = model.norm(final[..., 0, :]) - model.norm(trace.final[:, -1])
        changes = centre(counts @ moved @ unembeddings.T)
        rows = centre(written @ unembeddings.T)
        trust[layer] = torch.cosine_similarity(changes, rows, dim=-1).mean(-1)
    return trust
