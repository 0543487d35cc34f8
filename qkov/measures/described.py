"""Attention from a description: from the tokens and their distances, with no layer run."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from qkov.circuits.arrays import times
from qkov.circuits.factors import Factors
from qkov.measures.description import OWN_MAP, PREVIOUS_MAP, Description
from qkov.measures.terms import DISTANCES, RUNGS, TERMS, Term
from qkov.models.run.attention import causal_softmax, each_head
from qkov.models.run.model import Model
from qkov.models.run.shapes import Pattern, PerHead

Batch = Int[Tensor, "batch pos"]
Destinations = Int[Tensor, " dest"]  # their positions
# A term has only the axes along which it varies. One that is on the resting token has one source.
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
        "BOS": torch.ones(1, 1),
        "BOS by position": dests[:, None].log1p() - USUAL_LOG_POSITION,
        "rare source": at_source(rarity),
        "rare destination on BOS": at_dest(rarity),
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
class Described:
    """A model's heads, as their descriptions have them."""

    model: Model
    factors: Factors
    description: Description

    def _rotated(self, layer: int, vectors: PerHead, positions: Tensor) -> PerHead:
        if self.model.arch.positions != "rotary":
            return vectors
        at_each = vectors.expand(*vectors.shape[:-2], len(positions), -1)
        return self.model.attention.encode_positions("key", layer, at_each, positions)

    def _product_terms(self, layer: int, ids: Batch, dests: Destinations) -> dict[str, TermValue]:
        """Each part of the query times each part of the key, turned by the distance if rotary."""
        description = self.description
        weights = self.model.weights
        project = self.model.attention.project
        sources = torch.arange(ids.shape[1])

        # The three parts of what the layer is taken to read.
        embeddings = self.factors.E(layer).vectors[ids] - description.mean_token[layer]
        from_token = times(embeddings, description.maps[layer, OWN_MAP])
        from_previous = times(_one_back(embeddings), description.maps[layer, PREVIOUS_MAP])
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
        rotated_keys = {name: self._rotated(layer, key, sources) for name, key in keys.items()}
        first_key = project("key", layer, description.first[layer, None])

        products: dict[str, TermValue] = {}
        for name, unscaled in queries.items():
            query = unscaled * self.model.arch.layers[layer].scale
            rotated = self._rotated(layer, query, dests)
            on_any_source = query @ keys["mean"].mT  # which no softmax sees, so it is taken off
            products[f"{name} on source"] = rotated @ rotated_keys["source"].mT
            products[f"{name} on previous"] = rotated @ rotated_keys["previous"].mT
            products[f"{name} on mean"] = rotated @ rotated_keys["mean"].mT - on_any_source
            products[f"{name} on BOS"] = rotated @ first_key.mT - on_any_source
        return products

    def terms(self, layer: int, ids: Batch, dests: Destinations) -> dict[Term, TermValue]:
        """In the order of TERMS. Each counts only at the sources that `applies` gives."""
        distance = (dests[:, None] - torch.arange(ids.shape[1])).clamp(min=0)
        by_name = _distance_terms(distance)
        by_name |= _token_terms(self.description, ids, dests, distance)
        by_name |= self._product_terms(layer, ids, dests)
        return {term: by_name[term.name].float() for term in TERMS}

    def applies(self, on_resting: bool, sources: Tensor) -> Tensor:
        """With no BOS, the first token is both text and where heads rest."""
        return sources == 0 if on_resting else sources >= self.model.arch.first

    def patterns(self, layer: int, ids: Batch) -> list[Pattern]:
        """One for each rung."""
        arch = self.model.arch
        n_sequences, length = ids.shape
        positions = torch.arange(length)
        terms = list(self.terms(layer, ids, positions).items())

        def scores(rung: int, n_terms: int, on_resting: bool) -> TermValue:
            weights = self.description.weights[layer, :, rung]
            total = _weighted_sum(
                (value, weights[:, index])
                for index, (term, value) in enumerate(terms[:n_terms])
                if term.on_resting == on_resting
            )
            return total * self.applies(on_resting, positions)

        patterns = []
        for rung, n_terms in enumerate(RUNGS.values()):
            total = scores(rung, n_terms, on_resting=False) + scores(rung, n_terms, on_resting=True)
            pattern = causal_softmax(total, arch.layers[layer].window)
            patterns.append(pattern.expand(n_sequences, arch.n_heads, length, length))
        return patterns
