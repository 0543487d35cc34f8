"""Fitting descriptions, a layer at a time: first what tokens become, then each term's weight.

A layer has two *maps*, which predict what it reads from the embedding of the token and of the one
before. A *term* is one summand of a predicted attention score, such as "the source is 2 back". A
*rung* uses only the first so many terms, so that rungs show what each kind of term adds.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import pad

from qkov.analyses.describe.maps import Regression
from qkov.analyses.describe.newton import CrossEntropy, Pairs, minimise
from qkov.analyses.describe.reading import LayerInputs
from qkov.analyses.describe.windows import Windows
from qkov.circuits.circuit import Tokens
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.measures.described import Described
from qkov.measures.description import Description
from qkov.measures.terms import RUNGS
from qkov.models.run.attention import in_view
from qkov.models.run.model import Model
from qkov.models.run.shapes import Stream
from qkov.runtime.memory import release_freed_memory
from qkov.runtime.progress import progress
from qkov.runtime.threads import one_to_a_core

WINDOWS_ASIDE = 24  # on which the terms' weights are fitted
N_QUERIES = 800  # drawn from those windows
WINDOWS_PER_DRAW = 4  # which have their queries at the same positions
N_DESTINATIONS = 5000  # the commonest tokens: the columns of each head's source x destination table


class Queries(NamedTuple):
    """A sample of a layer's queries. A pair is one of them and a source that it can see."""

    visible: Bool[Tensor, "query source"]
    real: Float[Tensor, "head pair"]  # the attention
    terms: list[Float[Tensor, "#head pair"]]


def _queries_at(
    described: Described, layer: int, ids: Windows, layer_input: Stream, dests: Tensor
) -> Queries:
    """The queries at the positions `dests` of each window."""
    model = described.model
    n_windows, length = ids.shape
    positions = torch.arange(length)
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
    terms = []
    for term, value in described.terms(layer, ids, dests).items():
        is_scored = described.applies(term.on_resting, positions)  # the resting token, or the text
        terms.append(by_pair(value * is_scored))
    return Queries(visible.repeat(n_windows, 1), by_pair(real), terms)


def _draw_queries(described: Described, layer: int, ids: Windows, layer_input: Stream) -> Queries:
    """Seeded. None is at the first position, which has no choice of source."""
    n_windows, length = ids.shape
    per_window = math.ceil(N_QUERIES / n_windows)
    generator = torch.Generator().manual_seed(0)
    draws = []
    for start in range(0, n_windows, WINDOWS_PER_DRAW):
        batch = slice(start, start + WINDOWS_PER_DRAW)
        shuffled = 1 + torch.randperm(length - 1, generator=generator, device="cpu")
        dests = shuffled[:per_window].to(ids.device)
        draws.append(_queries_at(described, layer, ids[batch], layer_input[batch], dests))
    draws_by_term = zip(*(draw.terms for draw in draws), strict=True)
    return Queries(
        visible=torch.cat([draw.visible for draw in draws]),
        real=torch.cat([draw.real for draw in draws], dim=1),
        terms=[torch.cat(parts, dim=1) for parts in draws_by_term],
    )


def _term_weights(queries: Queries) -> Float[Tensor, "head rung term"]:
    """Each rung starts from the weights of the one below, with 0 for its new terms."""
    n_heads = len(queries.real)
    pairs = Pairs(queries.visible)

    def of_head(head: int) -> Float[Tensor, "rung term"]:
        terms = torch.stack([term.expand(n_heads, -1)[head] for term in queries.terms])
        fitted = torch.zeros(len(RUNGS), len(terms))
        weights = torch.zeros(0)
        for rung, n_terms in enumerate(RUNGS.values()):
            objective = CrossEntropy(terms[:n_terms].T.contiguous(), queries.real[head], pairs)
            weights = minimise(objective, start=pad(weights, (0, n_terms - len(weights))))
            fitted[rung, :n_terms] = weights
        return fitted

    return torch.stack(one_to_a_core(of_head, range(n_heads)))


def _fill_maps(
    description: Description, layer: int, regression: Regression, layer_input: Stream
) -> None:
    description.maps[layer] = regression.maps(layer_input)
    description.mean_token[layer] = regression.mean_token
    mean_input_by_position = layer_input.mean(0)
    description.first[layer] = mean_input_by_position[0]
    description.mean[layer] = mean_input_by_position[1:].mean(0)


def _fill_for_tables(described: Described, layer: int) -> None:
    """What the fitted tables need: each head's mean query, and each destination's bias."""
    description = described.description
    mean_query = described.model.attention.project("query", layer, description.mean[layer, None])
    description.mean_query[layer] = described.factors.as_in_tables(layer, mean_query.squeeze(1))
    source_probabilities = description.source_probabilities()
    for number in range(described.model.arch.n_heads):
        head = Head(layer, number)
        table = description.unnormalised(described.factors, head, read="source")
        description.bias[head] = table.normalising_bias(source_probabilities)


def fit(
    model: Model,
    factors: Factors,
    ids: Windows,
    layer_inputs: LayerInputs,
    token_probabilities: Float[Tensor, " vocab"],
) -> Description:
    """The terms are weighed on windows that the maps have not yet seen.

    On their own text the maps look better than they are, and would be given too much weight. Once
    the weights are settled, the maps are fitted again on everything.
    """
    description = Description.blank(model.arch, token_probabilities, N_DESTINATIONS)
    described = Described(model, factors, description)
    shuffled = torch.randperm(len(ids), generator=torch.Generator().manual_seed(0), device="cpu")
    n_aside = min(WINDOWS_ASIDE, len(ids) // 3)
    aside = shuffled[:n_aside]
    rest = shuffled[n_aside:]

    @lru_cache(maxsize=1)  # neighbouring layers mostly read the same embedding
    def regressions(E: Tokens) -> tuple[Regression, Regression]:
        return Regression(E.vectors, ids[rest]), Regression(E.vectors, ids)

    for layer in progress("describe: fitting", range(model.arch.n_layers), "layer"):
        layer_input = layer_inputs[layer]
        on_rest, on_all = regressions(factors.E(layer))
        _fill_maps(description, layer, on_rest, layer_input[rest])
        queries = _draw_queries(described, layer, ids[aside], layer_input[aside])
        description.weights[layer] = _term_weights(queries)
        _fill_maps(description, layer, on_all, layer_input)
        _fill_for_tables(described, layer)
        release_freed_memory()
    return description
