"""Each term's weight in each head of a layer, from a sample of its real queries."""

import math
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from qkov.analyses.describe.newton import CrossEntropy, Pairs, minimise
from qkov.measures.surrogate import Kinds, Surrogate
from qkov.measures.terms import RUNGS, Term
from qkov.models.run.attention import in_view
from qkov.models.run.shapes import Stream, Windows
from qkov.runtime.threads import one_to_a_core

N_QUERIES = 800
WINDOWS_PER_DRAW = 4  # which have their queries at the same positions


class Queries(NamedTuple):
    """A sample of a layer's queries. A pair is one of them and a source that it can see."""

    visible: Bool[Tensor, "query source"]
    real: Float[Tensor, "head pair"]  # the attention
    terms: dict[Term, Float[Tensor, "#head pair"]]


def _queries_at(
    surrogate: Surrogate, layer: int, ids: Windows, kinds: Kinds, layer_input: Stream, dests: Tensor
) -> Queries:
    """The queries at the positions `dests` of each window."""
    model = surrogate.model
    n_windows, length = ids.shape
    positions = torch.arange(length)
    scored = surrogate.scored(layer, kinds)
    visible = in_view(dests, length, model.arch.layers[layer].window)
    pairs = visible.ravel().nonzero().squeeze(1)  # their places in the flattened grid

    def by_pair(grid: Tensor) -> Float[Tensor, "#head pair"]:
        n_heads = grid.shape[-3] if grid.ndim > 2 else 1  # a term that heads share has no such axis
        whole = grid.expand(n_windows, n_heads, len(dests), length).flatten(2)
        at_pairs = whole.gather(2, pairs.expand(n_windows, n_heads, -1))
        return at_pairs.transpose(0, 1).flatten(1)

    queries = model.attention.vectors("query", layer, layer_input[:, dests], dests)
    keys = model.attention.vectors("key", layer, layer_input, positions)
    real = model.attention.pattern(layer, queries, keys, dests)
    values = surrogate.terms(layer, ids, kinds, dests)
    terms = {term: by_pair(value * scored[term.source]) for term, value in values.items()}
    return Queries(visible.repeat(n_windows, 1), by_pair(real), terms)


def draw_queries(
    surrogate: Surrogate, layer: int, ids: Windows, kinds: Kinds, layer_input: Stream
) -> Queries:
    """A seeded sample of queries. None is at the first position, which has no choice of source.

    Every other resting token is among them: its attention decides whether its stream grows long.
    """
    n_windows, length = ids.shape
    per_window = math.ceil(N_QUERIES / n_windows)
    generator = torch.Generator().manual_seed(0)
    draws = []
    for start in range(0, n_windows, WINDOWS_PER_DRAW):
        batch = slice(start, start + WINDOWS_PER_DRAW)
        shuffled = 1 + torch.randperm(length - 1, generator=generator, device="cpu")
        is_dest = kinds[:, batch].any(0).any(0)
        is_dest[shuffled[:per_window]] = True
        dests = 1 + is_dest[1:].nonzero().squeeze(1)
        draws.append(
            _queries_at(surrogate, layer, ids[batch], kinds[:, batch], layer_input[batch], dests)
        )
    return Queries(
        visible=torch.cat([draw.visible for draw in draws]),
        real=torch.cat([draw.real for draw in draws], dim=1),
        terms={term: torch.cat([draw.terms[term] for draw in draws], 1) for term in draws[0].terms},
    )


def term_weights(queries: Queries) -> Float[Tensor, "head rung term"]:
    """Fit each head's weights. A rung starts from those of the one below, with 0 for new terms."""
    n_heads = len(queries.real)
    pairs = Pairs(queries.visible)
    rung_of_term = torch.tensor([term.rung for term in queries.terms])

    def of_head(head: int) -> Float[Tensor, "rung term"]:
        terms = torch.stack([term.expand(n_heads, -1)[head] for term in queries.terms.values()])
        fitted = torch.zeros(len(RUNGS), len(terms))
        weights = torch.zeros(len(terms))
        for rung in range(len(RUNGS)):
            is_used = rung_of_term <= rung
            objective = CrossEntropy(terms[is_used].T.contiguous(), queries.real[head], pairs)
            weights[is_used] = minimise(objective, start=weights[is_used])
            fitted[rung] = weights
        return fitted

    return torch.stack(one_to_a_core(of_head, range(n_heads)))
