"""Fitting descriptions (surrogates of attention), a layer at a time.

1. Find the resting tokens (attention sinks), and the layer's mean input.
2. Fit the layer's maps: a ridge regression of its input on the token and the one before.
3. Fit each head's weights to a sample of its queries (`weighing.py`).

A layer has two *maps*, which predict what it reads from the embedding of the token and of the one
before. A *term* is one summand of a predicted attention score, such as "the source is 2 back". A
*rung* uses only some of the terms, so that rungs show what each kind of term adds.
"""

from functools import lru_cache

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from qkov.analyses.describe.text import LayerInputs
from qkov.analyses.describe.weighing import draw_queries, term_weights
from qkov.circuits.architecture import Architecture
from qkov.circuits.arrays import times
from qkov.circuits.circuit import Tokens
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.measures.description import Description
from qkov.measures.resting import MOSTLY, Mask, RestingRule, find_rule, is_long, is_resting
from qkov.measures.ridge import Ridge
from qkov.measures.surrogate import Kinds, Surrogate
from qkov.measures.terms import RUNGS, Key, terms_for
from qkov.models.run.model import Model
from qkov.models.run.shapes import Stream, Windows
from qkov.runtime.memory import release_freed_memory
from qkov.runtime.progress import progress

# The ridge's strength on each of the two maps, as a number of tokens that agree with its prior.
OWN_PENALTY = 1.0
PREVIOUS_PENALTY = 1.25

WINDOWS_ASIDE = 24  # on which the terms' weights are fitted
LEAST_PASSING = 0.002  # of the tokens, for passing long streams to have terms in a layer
N_DESTINATIONS = 5000  # the commonest tokens: the columns of each head's source x destination table


def _token_part(
    vectors: Float[Tensor, "window pos width"], resting: Mask
) -> Float[Tensor, "token width"]:
    """The vectors less each position's mean and each window's: neither is a token's doing.

    Resting tokens count as 0, so the vectors must have a mean of about 0 over the others.
    """
    vectors = vectors.masked_fill(resting[..., None], 0)
    vectors -= vectors.mean(0)
    vectors -= vectors.mean(1, keepdim=True)
    return vectors.masked_fill_(resting[..., None], 0).flatten(0, 1)


class Regression:
    """The regression's sums over a text, which serve every layer that reads this embedding.

    Resting tokens are left out, and the first position is always one.
    """

    def __init__(self, E: Float[Tensor, "vocab d_model"], ids: Windows, resting: Mask) -> None:
        self.resting = resting[:, 1:]
        distinct, places = ids.unique(return_inverse=True)
        own = places[:, 1:]
        previous = places[:, :-1]
        self.sides = (own, previous)
        self.mean_token = E[distinct][own[~self.resting]].mean(0)
        self.embeddings = E[distinct] - self.mean_token

        on_own = self._products_with(self.embeddings[own])
        on_previous = self._products_with(self.embeddings[previous])
        gram = torch.cat([on_own, on_previous], dim=-1).flatten(0, 1).double()
        self.ridge = Ridge(gram, own.numel(), [OWN_PENALTY, PREVIOUS_PENALTY])

    def _products_with(
        self, targets: Float[Tensor, "window pos width"]
    ) -> Float[Tensor, "2 d_model width"]:
        """embeddings.T @ targets, for the token and for the one before.

        Most tokens come many times, so their targets are added up before they are multiplied.
        Taking the means off the targets has the effect of taking them off both sides.
        """
        rows = _token_part(targets, self.resting)
        products = []
        for places in self.sides:
            by_token = torch.zeros(len(self.embeddings), rows.shape[1])
            by_token.index_add_(0, places.ravel(), rows)
            products.append(times(self.embeddings.T, by_token))
        return torch.stack(products)

    def maps(
        self, deviations: Float[Tensor, "window pos d_model"]
    ) -> Float[Tensor, "2 d_model d_model"]:
        """The two maps that best predict a layer's input, less its mean."""
        return self.ridge.maps(self._products_with(deviations[:, 1:]))


def _fill_maps(
    description: Description, layer: int, regression: Regression, layer_input: Stream
) -> None:
    description.maps[layer] = regression.maps(layer_input - description.mean[layer])
    description.mean_token[layer] = regression.mean_token


def _kinds_that_are_long(
    by_rule: Kinds, long: Bool[Tensor, "layer window pos"]
) -> Bool[Tensor, "layer kind"]:
    """Whether each kind's stream is long: the rule's kinds, then passing ones if there are enough.

    A kind of the rule does not become text again, though the other streams catch up with it.
    """
    columns = [(long[:, kind].float().mean(1) >= MOSTLY).cumsum(0) > 0 for kind in by_rule]
    has_passing = long[:, ~by_rule.any(0)].float().mean(1) >= LEAST_PASSING
    has_passing[0] = False  # as in `is_resting`
    return torch.stack([*columns, has_passing] if has_passing.any() else columns, dim=1)


def _blank(
    arch: Architecture, p: Tensor, rule: RestingRule, are_long: Bool[Tensor, "layer kind"]
) -> Description:
    """Zeros to fill in, for tokens with the probabilities `p`."""
    n_kinds = are_long.shape[1]
    n_terms = len(terms_for(n_kinds, has_passing_kind=n_kinds > rule.n_kinds))
    destinations = p.argsort(descending=True, stable=True)[:N_DESTINATIONS]
    return Description(
        mean=torch.zeros(arch.n_layers, arch.d_model),
        mean_token=torch.zeros(arch.n_layers, arch.d_model),
        maps=torch.zeros(arch.n_layers, 2, arch.d_model, arch.d_model),
        weights=torch.zeros(arch.n_layers, arch.n_heads, len(RUNGS), n_terms),
        rarity=-p.clamp(min=1e-9).log(),
        resting_positions=rule.positions,
        resting_markers=rule.markers,
        resting_input=torch.zeros(arch.n_layers, n_kinds, arch.d_model),
        resting_is_long=are_long.float(),
        destinations=destinations,
        mean_query=torch.zeros(arch.n_layers, arch.n_heads, arch.d_head),
        bias=torch.zeros(arch.n_layers, arch.n_heads, len(destinations)),
    )


def _fill_means(
    description: Description, layer: int, kinds: Kinds, resting: Mask, layer_input: Stream
) -> None:
    """What the layer reads on average: of the text, and of each kind of resting token."""
    description.mean[layer] = layer_input[~resting].mean(0)
    for kind, is_kind in enumerate(kinds):
        if is_kind.any():
            description.resting_input[layer, kind] = layer_input[is_kind].mean(0)


def _fill_for_tables(surrogate: Surrogate, layer: int) -> None:
    """What the fitted tables need: each head's mean query, and each destination's bias."""
    description = surrogate.description
    mean_query = surrogate.model.attention.project("query", layer, description.mean[layer, None])
    description.mean_query[layer] = surrogate.factors.as_in_tables(layer, mean_query.squeeze(1))
    source_probabilities = description.source_probabilities()
    for number in range(surrogate.model.arch.n_heads):
        head = Head(layer, number)
        table = description.unnormalised(surrogate.factors, head, read=Key.SOURCE)
        description.bias[head] = table.normalising_bias(source_probabilities)


def _set_aside(surrogate: Surrogate, ids: Windows, resting: Mask) -> tuple[Tensor, Tensor]:
    """The numbers of the windows on which the terms are weighed, and those of the others.

    Few queries come before a window's first passing token, and heads attend in another way there.
    So a third of these windows are those that have most such queries.
    """
    shuffled = torch.randperm(len(ids), generator=torch.Generator().manual_seed(0), device="cpu")
    order = shuffled.tolist()
    n_aside = max(1, min(WINDOWS_ASIDE, len(ids) // 3))
    if surrogate.has_passing_kind:
        is_passing = resting & ~surrogate.rule.kinds(ids).any(0)
        n_before = (is_passing.cumsum(1) == 0).sum(1)
        latest = n_before.argsort(descending=True, stable=True)[: n_aside // 3].tolist()
        order = list(dict.fromkeys(latest + order))
    return torch.tensor(order[:n_aside]), torch.tensor(order[n_aside:])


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
    resting = is_resting(layer_inputs.lengths)
    long = is_long(layer_inputs.lengths)
    rule = find_rule(ids, layer_inputs.lengths)
    are_long = _kinds_that_are_long(rule.kinds(ids), long)
    description = _blank(model.arch, token_probabilities, rule, are_long)
    surrogate = Surrogate(model, factors, description)
    aside, rest = _set_aside(surrogate, ids, resting)

    @lru_cache(maxsize=1)  # neighbouring layers mostly read the same embedding
    def regressions(E: Tokens) -> tuple[Regression, Regression]:
        return Regression(E.vectors, ids[rest], resting[rest]), Regression(E.vectors, ids, resting)

    for layer in progress("describe: fitting", range(model.arch.n_layers), "layer"):
        layer_input = layer_inputs.normed[layer]
        kinds = surrogate.kinds(layer, ids, long[layer])
        _fill_means(description, layer, kinds, resting, layer_input)
        on_rest, on_all = regressions(factors.E(layer))
        _fill_maps(description, layer, on_rest, layer_input[rest])
        queries = draw_queries(surrogate, layer, ids[aside], kinds[:, aside], layer_input[aside])
        description.weights[layer] = term_weights(queries)
        _fill_maps(description, layer, on_all, layer_input)
        _fill_for_tables(surrogate, layer)
        release_freed_memory()
    return description
