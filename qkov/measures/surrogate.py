"""The fitted surrogate of attention: patterns from tokens and distances, with no layer run.

1. A layer is taken to read its mean, plus a map of the token, plus one of the token before.
2. Each term of `terms.py` is computed from those parts, or from the tokens themselves.
3. The terms are summed under the weights of a stored `Description`, and go through a softmax.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from qkov.circuits.arrays import Array, times
from qkov.circuits.factors import Factors
from qkov.measures.description import OWN_MAP, PREVIOUS_MAP, Description
from qkov.measures.distances import distances
from qkov.measures.resting import Mask, RestingRule
from qkov.measures.terms import (
    DISTANCES,
    RUNGS,
    Distance,
    Feature,
    Key,
    Plain,
    Product,
    Query,
    Term,
    terms_for,
)
from qkov.models.run.attention import causal_softmax, each_head
from qkov.models.run.model import Model
from qkov.models.run.shapes import Pattern, PerHead, Stream

Batch = Int[Tensor, "batch pos"]
Destinations = Int[Tensor, " dest"]  # their positions
Kinds = Bool[Tensor, "kind batch pos"]
# A term has only the axes along which it varies.
TermValue = Float[Tensor, "*#batch #head #dest #source"]
USUAL_LOG_POSITION = 4  # taken off that term, so that it does not also act as a constant


def _one_back(sequences: Tensor) -> Tensor:
    """What stands before each position. The first stands in for the one before it."""
    return torch.cat([sequences[:, :1], sequences[:, :-1]], dim=1)


def _distance_terms(distance: Int[Tensor, "dest source"]) -> dict[Feature, TermValue]:
    log_distance = np.log1p(np.arange(int(distance.max()) + 1))
    knots = np.log1p(DISTANCES)
    curves: dict[Feature, Array] = {
        Distance(knot): np.interp(log_distance, knots, np.equal(DISTANCES, knot))
        for knot in DISTANCES
    }
    curves[Plain.FARTHER_BACK] = (log_distance - knots[-1]).clip(min=0)
    return {name: torch.tensor(curve).float()[distance] for name, curve in curves.items()}


def _token_terms(
    description: Description, ids: Batch, dests: Destinations, distance: Tensor
) -> dict[Feature, TermValue]:
    """The features that ask only which tokens are equal, and how rare they are."""

    def at_dest(per_token: Tensor) -> Tensor:
        return per_token[:, None, dests, None]

    def at_source(per_token: Tensor) -> Tensor:
        return per_token[:, None, None, :]

    rarity = description.scaled_rarity(ids)
    one_back = _one_back(ids)
    two_back = _one_back(one_back)
    is_copy = (at_dest(ids) == at_source(ids)) & (distance > 0)
    follows_copy = at_dest(ids) == at_source(one_back)
    return {
        Plain.CONSTANT: torch.ones(1, 1),
        Plain.LOG_POSITION: dests[:, None].log1p() - USUAL_LOG_POSITION,
        Plain.RARE_SOURCE: at_source(rarity),
        Plain.RARE_DESTINATION: at_dest(rarity),
        Plain.DUPLICATE: is_copy,
        Plain.RARE_DUPLICATE: is_copy * at_dest(rarity),
        Plain.INDUCTION: follows_copy,
        Plain.RARE_INDUCTION: follows_copy * at_dest(rarity),
        Plain.INDUCTION_PAIR: follows_copy & (at_dest(one_back) == at_source(two_back)),
        Plain.SOURCE_IS_BEFORE: (at_dest(one_back) == at_source(ids)) & (distance > 1),
        Plain.DUPLICATE_PAIR: is_copy & (at_dest(one_back) == at_source(one_back)),
    }


def _weighted_sum(values: Iterable[tuple[TermValue, Float[Tensor, " head"]]]) -> TermValue:
    total = torch.zeros(())
    for value, weight in values:
        total = total.addcmul(value, weight[:, None, None])
    return total


@dataclass(frozen=True)
class Surrogate:
    """A model's heads, as their descriptions have them."""

    model: Model
    factors: Factors
    description: Description

    @property
    def rule(self) -> RestingRule:
        return RestingRule(self.description.resting_positions, self.description.resting_markers)

    @property
    def has_passing_kind(self) -> bool:
        """Whether heads also rest on long streams that the tokens do not foretell."""
        return bool(self.description.resting_is_long.shape[1] > self.rule.n_kinds)

    def has_passing_in(self, layer: int) -> bool:
        return self.has_passing_kind and bool(self.description.resting_is_long[layer, -1])

    def kinds(self, layer: int, ids: Batch, long: Mask | None = None) -> Kinds:
        """Where each kind of resting token is. `long` says where a run's stream is long here.

        Without it, heads attend as they do in a text that has no passing one.
        """
        by_rule = self.rule.kinds(ids)
        if not self.has_passing_kind:
            return by_rule
        if long is None or not self.has_passing_in(layer):
            long = torch.zeros_like(by_rule[0])
        return torch.cat([by_rule, (long & ~by_rule.any(0))[None]])

    def _rotated(self, layer: int, vectors: PerHead, positions: Tensor) -> PerHead:
        if self.model.arch.positions != "rotary":
            return vectors
        at_each = vectors.expand(*vectors.shape[:-2], len(positions), -1)
        return self.model.attention.encode_positions("key", layer, at_each, positions)

    def _from_tokens(self, layer: int, ids: Batch) -> tuple[Stream, Stream]:
        """What a layer is taken to read of each token, and of the one before it."""
        description = self.description
        embeddings = self.factors.E(layer).vectors[ids] - description.mean_token[layer]
        from_token = times(embeddings, description.maps[layer, OWN_MAP])
        from_previous = times(_one_back(embeddings), description.maps[layer, PREVIOUS_MAP])
        return from_token, from_previous

    def values(self, layer: int, ids: Batch) -> PerHead:
        """Each head's values, from the layer's two maps. A resting token has those of its kind."""
        from_token, from_previous = self._from_tokens(layer, ids)
        normed = self.description.mean[layer] + from_token + from_previous
        kinds = self.kinds(layer, ids)
        is_text = self.scored(layer, kinds)[None].flatten(1)
        for is_kind, resting_input in zip(
            kinds, self.description.resting_input[layer], strict=True
        ):
            normed = torch.where((is_kind & ~is_text)[..., None], resting_input, normed)
        return self.model.attention.project("value", layer, normed)

    def _products(
        self, layer: int, ids: Batch, dests: Destinations
    ) -> dict[tuple[Product, int | None], TermValue]:
        """Each part of the query times each part of the key, by feature and by a term's `source`.

        Each kind of resting token has a key of its own. Rotary positions turn both sides.
        """
        description = self.description
        weights = self.model.weights
        project = self.model.attention.project
        sources = torch.arange(ids.shape[1])
        from_token, from_previous = self._from_tokens(layer, ids)
        mean = description.mean[layer, None]

        queries = {
            Query.MEAN: project("query", layer, mean),
            Query.DESTINATION: each_head(from_token[:, dests], weights.W_Q[layer]),
            Query.BEFORE: each_head(from_previous[:, dests], weights.W_Q[layer]),
        }
        keys: dict[tuple[Key, int | None], PerHead] = {
            (Key.MEAN, None): project("key", layer, mean),
            (Key.SOURCE, None): weights.by_head(each_head(from_token, weights.W_K[layer])),
            (Key.PREVIOUS, None): weights.by_head(each_head(from_previous, weights.W_K[layer])),
        }
        for kind, resting_input in enumerate(description.resting_input[layer]):
            keys[Key.RESTING, kind] = project("key", layer, resting_input[None])
        rotated_keys = {name: self._rotated(layer, key, sources) for name, key in keys.items()}

        products = {}
        for query_part, unscaled in queries.items():
            query = unscaled * self.model.arch.layers[layer].scale
            rotated = self._rotated(layer, query, dests)
            on_any_source = query @ keys[Key.MEAN, None].mT  # no softmax sees it, so it comes off
            for (key_part, source), key in rotated_keys.items():
                product = rotated @ key.mT
                if key_part in (Key.MEAN, Key.RESTING):
                    product = product - on_any_source
                products[Product(query_part, key_part), source] = product
        return products

    def terms(
        self, layer: int, ids: Batch, kinds: Kinds, dests: Destinations
    ) -> dict[Term, TermValue]:
        """Each term's value, in the weights' order. It counts only at the sources of `scored`."""
        distance = distances(dests, ids.shape[1])
        features = _distance_terms(distance) | _token_terms(self.description, ids, dests, distance)
        products = self._products(layer, ids, dests)
        if self.has_passing_kind:
            is_before = (kinds[-1].cumsum(-1) == 0)[:, None, dests, None]
            features[Plain.UNTIL_PASSING] = is_before
            features[Plain.UNTIL_PASSING_BY_POSITION] = is_before * features[Plain.LOG_POSITION]
        values = {}
        for term in terms_for(len(kinds), self.has_passing_kind):
            if isinstance(term.feature, Product):
                value = products[term.feature, term.source].float()
            else:
                value = features[term.feature].float()
            if term.destination is not None:
                value = value * kinds[term.destination][:, None, dests, None]
            values[term] = value
        return values

    def scored(
        self, layer: int, kinds: Kinds
    ) -> dict[int | None, Bool[Tensor, "batch 1 1 source"]]:
        """The sources that a term scores, by its `source`.

        Until its stream is long, a resting token is text as well. BOS never is.
        """
        is_text = ~kinds[self.description.resting_is_long[layer].bool()].any(0)
        is_text[:, : self.model.arch.first] = False
        masks = [(None, is_text), *enumerate(kinds)]
        return {source: mask[:, None, None, :] for source, mask in masks}

    def patterns(self, layer: int, ids: Batch, long: Mask | None = None) -> list[Pattern]:
        """The layer's attention patterns, one for each rung."""
        arch = self.model.arch
        n_sequences, length = ids.shape
        kinds = self.kinds(layer, ids, long)
        terms = list(self.terms(layer, ids, kinds, torch.arange(length)).items())
        scored = self.scored(layer, kinds)

        def scores(rung: int, source: int | None) -> TermValue:
            weights = self.description.weights[layer, :, rung]
            total = _weighted_sum(
                (value, weights[:, index])
                for index, (term, value) in enumerate(terms)
                if term.rung <= rung and term.source == source
            )
            return total * scored[source]

        patterns = []
        for rung in range(len(RUNGS)):
            total = reduce(torch.add, (scores(rung, source) for source in scored))
            pattern = causal_softmax(total, arch.layers[layer].window)
            patterns.append(pattern.expand(n_sequences, arch.n_heads, length, length))
        return patterns
