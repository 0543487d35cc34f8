"""Attention from a description: from the tokens and their distances, with no layer run."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from qkov.circuits.arrays import times
from qkov.circuits.factors import Factors
from qkov.measures.description import OWN_MAP, PREVIOUS_MAP, Description
from qkov.measures.resting import Mask
from qkov.measures.resting_rule import RestingRule
from qkov.measures.terms import DISTANCES, RUNGS, Term, terms_for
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


def _distance_terms(distance: Int[Tensor, "dest source"]) -> dict[str, TermValue]:
    """Each is 1 at its own distance, and falls to 0 at its neighbours'."""
    log_distance = np.log1p(np.arange(int(distance.max()) + 1))
    knots = np.log1p(DISTANCES)
    curves = {
        f"{knot} back": np.interp(log_distance, knots, np.equal(DISTANCES, knot))
        for knot in DISTANCES
    }
    curves["farther back"] = (log_distance - knots[-1]).clip(min=0)
    return {name: torch.tensor(curve).float()[distance] for name, curve in curves.items()}


def _token_terms(
    description: Description, ids: Batch, dests: Destinations, distance: Tensor
) -> dict[str, TermValue]:
    """Those that ask only which tokens are equal, and how rare they are."""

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
        "resting": torch.ones(1, 1),
        "resting by position": dests[:, None].log1p() - USUAL_LOG_POSITION,
        "rare source": at_source(rarity),
        "rare destination on resting": at_dest(rarity),
        "source is destination": is_copy,
        "the same, if rare": is_copy * at_dest(rarity),
        "previous is destination": follows_copy,
        "that match, if rare": follows_copy * at_dest(rarity),
        "that match, two long": follows_copy & (at_dest(one_back) == at_source(two_back)),
        "source is before": (at_dest(one_back) == at_source(ids)) & (distance > 1),
        "both pairs are equal": is_copy & (at_dest(one_back) == at_source(one_back)),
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
        """Of the same two maps. A resting token has its kind's."""
        from_token, from_previous = self._from_tokens(layer, ids)
        normed = self.description.mean[layer] + from_token + from_previous
        kinds = self.kinds(layer, ids)
        is_text = self.scored(layer, kinds)[None].flatten(1)
        for is_kind, resting_input in zip(
            kinds, self.description.resting_input[layer], strict=True
        ):
            normed = torch.where((is_kind & ~is_text)[..., None], resting_input, normed)
        return self.model.attention.project("value", layer, normed)

    def _product_terms(self, layer: int, ids: Batch, dests: Destinations) -> dict[str, TermValue]:
        """Each part of the query times each part of the key, turned by the distance if rotary."""
        description = self.description
        weights = self.model.weights
        project = self.model.attention.project
        sources = torch.arange(ids.shape[1])
        from_token, from_previous = self._from_tokens(layer, ids)
        mean = description.mean[layer, None]

        queries = {
            "mean": project("query", layer, mean),
            "destination": each_head(from_token[:, dests], weights.W_Q[layer]),
            "before": each_head(from_previous[:, dests], weights.W_Q[layer]),
        }
        keys = {
            "mean": project("key", layer, mean),
            "source": weights.by_head(each_head(from_token, weights.W_K[layer])),
            "previous": weights.by_head(each_head(from_previous, weights.W_K[layer])),
        }
        for kind, resting_input in enumerate(description.resting_input[layer]):
            keys[f"resting {kind}"] = project("key", layer, resting_input[None])
        rotated_keys = {name: self._rotated(layer, key, sources) for name, key in keys.items()}

        products: dict[str, TermValue] = {}
        for name, unscaled in queries.items():
            query = unscaled * self.model.arch.layers[layer].scale
            rotated = self._rotated(layer, query, dests)
            on_any_source = query @ keys["mean"].mT  # which no softmax sees, so it is taken off
            for key_name, key in rotated_keys.items():
                product = rotated @ key.mT
                has_mean = key_name not in ("source", "previous")
                products[f"{name} on {key_name}"] = product - on_any_source if has_mean else product
        return products

    def terms(
        self, layer: int, ids: Batch, kinds: Kinds, dests: Destinations
    ) -> dict[Term, TermValue]:
        """In the order of the weights. Each counts only at the sources that `scored` gives."""
        distance = (dests[:, None] - torch.arange(ids.shape[1])).clamp(min=0)
        by_name = _distance_terms(distance)
        by_name |= _token_terms(self.description, ids, dests, distance)
        by_name |= self._product_terms(layer, ids, dests)
        if self.has_passing_kind:
            is_before = (kinds[-1].cumsum(-1) == 0)[:, None, dests, None]
            by_name["until passing"] = is_before
            by_name["until passing, by position"] = is_before * by_name["resting by position"]
        values = {}
        for term in terms_for(len(kinds), self.has_passing_kind):
            with_kind = f"{term.name} {term.source}"  # each kind has a key of its own
            value = by_name[with_kind if with_kind in by_name else term.name].float()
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
        """One for each rung."""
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
