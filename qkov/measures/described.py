"""Attention from a description: from the tokens and their distances, with no layer run."""

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from qkov.circuits.arrays import times
from qkov.circuits.factors import Factors
from qkov.measures.description import DISTANCES, RUNGS, TERMS, Description
from qkov.models.run.attention import causal_softmax, each_head
from qkov.models.run.model import Model

Ids = Int[Tensor, "batch pos"]


def previous_ids(ids: Ids) -> Ids:
    """The first token stands in for the one before it."""
    return torch.cat([ids[:, :1], ids[:, :-1]], 1)


def _distance_terms(distance: Int[Tensor, "query source"]) -> dict[str, Tensor]:
    steps, knots = np.log1p(np.arange(int(distance.max()) + 1)), np.log1p(DISTANCES)
    curves = {f"{n} back": np.interp(steps, knots, np.equal(DISTANCES, n)) for n in DISTANCES}
    curves["farther back"] = (steps - knots[-1]).clip(min=0)
    return {name: torch.tensor(curve).float()[distance] for name, curve in curves.items()}


def _products(
    model: Model, factors: Factors, found: Description, layer: int, ids: Ids, at: Tensor
) -> dict[str, Tensor]:
    """Each part of the query times each part of the key, turned by the real distance if rotary."""
    w, every = model.weights, torch.arange(ids.shape[1])
    tokens = factors.E(layer).vectors[ids] - found.mean_token[layer]
    own = times(tokens, found.maps[layer, 0])
    earlier = times(tokens[:, (every - 1).clamp(min=0)], found.maps[layer, 1])
    mean_query, mean_key = (
        model.project(x, layer, found.mean[layer, None]) for x in ("query", "key")
    )
    first_key = model.project("key", layer, found.first[layer, None])
    queries = {
        "mean": mean_query.expand(-1, len(at), -1),
        "destination": each_head(own[:, at], w.W_Q[layer]),
        "before": each_head(earlier[:, at], w.W_Q[layer]),
    }
    keys = {"source": own, "previous": earlier}
    keys = {name: w.by_head(each_head(x, w.W_K[layer])) for name, x in keys.items()}

    def turned(x: Tensor, positions: Tensor) -> Tensor:
        return model.place("key", layer, x, positions) if model.arch.positions == "rotary" else x

    keys = {name: turned(key, every) for name, key in keys.items()}
    mean_keys = turned(mean_key.expand(-1, len(every), -1), every)
    products: dict[str, Tensor] = {}
    for name, query in queries.items():
        query = query * model.arch.layers[layer].scale
        ordinary = query @ mean_key.mT  # the same for every source, so no softmax sees it
        query = turned(query, at)
        products |= {f"{name} on {part}": query @ key.mT for part, key in keys.items()}
        on_mean = query @ mean_keys.mT - ordinary
        products[f"{name} on mean"] = on_mean * (model.arch.positions == "rotary")
        products[f"{name} on BOS"] = query @ first_key.mT - ordinary
    return products


def terms(
    model: Model, factors: Factors, found: Description, layer: int, ids: Ids, at: Tensor
) -> list[Float[Tensor, "#batch #head query source"]]:
    """The TERMS for the queries `at`. With no BOS, the first token also gets BOS's terms."""
    every, before = torch.arange(ids.shape[1]), previous_ids(ids)
    distance = (at[:, None] - every).clamp(min=0)

    def as_query(x: Tensor) -> Tensor:
        return x[:, None, at, None]

    def as_key(x: Tensor) -> Tensor:
        return x[:, None, None, :]

    rare = found.scaled_rarity(ids)
    same = (as_query(ids) == as_key(ids)) & (distance > 0)
    match = as_query(ids) == as_key(before)
    named = _distance_terms(distance) | _products(model, factors, found, layer, ids, at)
    named |= {
        "BOS": torch.ones(len(at), 1),
        "BOS by position": at[:, None].log1p() - 4,
        "rare source": as_key(rare),
        "rare destination on BOS": as_query(rare),
        "source is destination": same,
        "the same, if rare": same * as_query(rare),
        "previous is destination": match,
        "that match, if rare": match * as_query(rare),
        "that match, two long": match & (as_query(before) == as_key(previous_ids(before))),
        "source is before": (as_query(before) == as_key(ids)) & (distance > 1),
        "both pairs are equal": same & (as_query(before) == as_key(before)),
    }
    on_first, on_text = (every == 0).float(), (every >= model.arch.first).float()
    return [named[name] * (on_first if "BOS" in name else on_text) for name in TERMS]


def described_patterns(
    model: Model, factors: Factors, found: Description, layer: int, ids: Ids
) -> Float[Tensor, "rung batch head pos pos"]:
    length, arch = ids.shape[1], model.arch
    scores = torch.zeros(len(RUNGS), len(ids), arch.n_heads, length, length)
    for n, term in enumerate(terms(model, factors, found, layer, ids, torch.arange(length))):
        for rung, count in enumerate(RUNGS.values()):
            if n < count:
                scores[rung].addcmul_(term, found.weights[layer, :, rung, n, None, None])
    return causal_softmax(scores, arch.layers[layer].window)
