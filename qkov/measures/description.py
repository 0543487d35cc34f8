"""Fitted descriptions of attention as they are stored, and the tables that they give.

Such a table holds *lifts*: how much more than other sources a destination wants this one.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from qkov.circuits.architecture import Architecture
from qkov.circuits.arrays import Array, as_numpy, library
from qkov.circuits.circuit import EVERY, Factor, FactoredCircuit, TokenIds, Tokens, largest
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.measures.terms import TERMS, TOP_RUNG, Key, Plain, Product, Query
from qkov.runtime.errors import QkovError
from qkov.store import migration
from qkov.store.tensors import load_tensors, save_tensors

if TYPE_CHECKING:
    from torch import Tensor

SAMPLED_SOURCES = 1500
NO_PLACE = -1  # of a token that is no destination

DESCRIPTION = Path("data/describe/description.safetensors")
# The terms take a token's rarity as its distance from the usual, in steps, and two steps at most.
USUAL_RARITY = 7.0  # in nats
RARITY_STEP = 3.0
OWN_MAP = 0
PREVIOUS_MAP = 1


@dataclass(frozen=True)
class Lift:
    """A circuit onto some `destinations`, with a `bias` for each, and more for equal tokens.

    A *place* is an index into `destinations`.
    """

    circuit: FactoredCircuit
    destinations: Array
    bias: Array
    if_equal: Array

    def rows(self, sources: TokenIds) -> Array:
        """[source, place]"""
        is_equal = library(self.bias).asarray(sources)[:, None] == self.destinations
        return self.circuit.block(sources, EVERY) + self.bias + is_equal * self.if_equal

    def column(self, place: int) -> Array:
        """Every token's entry for one of the destinations."""
        column = self.circuit.T.rows([place])[0] + self.bias[place]
        column[self.destinations[place]] += self.if_equal[place]
        return column

    def normalising_bias(self, p: Tensor) -> Tensor:
        """What turns scores into lifts: minus the log of each destination's mean over sources.

        An even sample by the probabilities `p` stands in for all but the destination itself.
        """
        sources, shares = _even_sample(p)
        scores: Tensor = self.circuit.block(sources, EVERY)
        scores += shares.log()[:, None]
        scores.masked_fill_(sources[:, None] == self.destinations, -np.inf)
        from_others = scores.logsumexp(dim=0)

        self_scores = (self.circuit.sources[self.destinations] * self.circuit.targets.whole).sum(1)
        from_itself = self_scores + self.if_equal + p[self.destinations].log()
        return -from_others.logaddexp(from_itself)

    def few_top(self, sources: TokenIds, k: int) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """A few sources' k best entries, and their destinations' token ids."""
        scores, places = largest(self.rows(sources), min(k, len(self.destinations)))
        return scores, as_numpy(self.destinations)[places]

    def scanned_factors(self, sources: Tensor | slice) -> tuple[Tensor, Tensor]:
        """Keys and queries whose product includes the bias, which rides in one more dimension."""
        torch = library(self.bias)
        keys = self.circuit.sources[sources]
        keys = torch.cat([keys, keys.new_ones(len(keys), 1)], dim=1)
        queries = torch.cat([self.circuit.targets.whole, self.bias[:, None]], dim=1)
        return keys, queries

    def top(self, sources: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """As `few_top`, for many sources, by the compiled scan.

        The scan knows nothing of `if_equal`. So it finds one entry more than is wanted, and each
        source's entry for itself is then taken out, and competes with its true score.
        """
        torch = library(sources)
        n_places = len(self.destinations)
        keys, queries = self.scanned_factors(sources)
        scanned = FactoredCircuit(Factor(Tokens(keys)), Factor(Tokens(queries)))
        scores, places = scanned.top(EVERY, min(k + 1, n_places))

        place_of = torch.full((len(self.circuit.sources),), NO_PLACE)
        place_of[self.destinations] = torch.arange(n_places)
        self_places = place_of[sources]
        self_scores = (keys * queries[self_places]).sum(1) + self.if_equal[self_places]
        self_scores = self_scores.masked_fill(self_places == NO_PLACE, -torch.inf)

        scores = scores.masked_fill(places == self_places[:, None], -torch.inf)
        scores = torch.cat([scores, self_scores[:, None]], dim=1)
        places = torch.cat([places, self_places[:, None]], dim=1)
        best = scores.argsort(dim=1, descending=True, stable=True)[:, : min(k, n_places)]
        return scores.gather(1, best), self.destinations[places.gather(1, best)]


def _even_sample(p: Tensor) -> tuple[Tensor, Tensor]:
    """The tokens at evenly spaced quantiles of `p`, each once, and their shares of the sample."""
    torch = library(p)
    quantiles = (torch.arange(SAMPLED_SOURCES) + 0.5) / SAMPLED_SOURCES
    drawn = torch.searchsorted(p.cumsum(0), quantiles).clamp(max=len(p) - 1)
    tokens, counts = drawn.unique(return_counts=True)
    return tokens, counts / SAMPLED_SOURCES


@dataclass(frozen=True)
class Description:
    """A layer is taken to read its mean, plus a map of the token, plus one of the token before."""

    mean: Array  # [layer, d_model]
    mean_token: Array  # [layer, d_model]: the maps read a token's embedding less this
    maps: Array  # [layer, 2, d_model, d_model]
    weights: Array  # [layer, head, rung, term]
    rarity: Array  # [vocab]: minus the log of each token's probability
    # The RestingRule, and then what goes with each of its kinds. Passing ones may be one more kind.
    resting_positions: Array
    resting_markers: Array
    resting_input: Array  # [layer, kind, d_model]
    resting_is_long: Array  # [layer, kind]: 1, or 0 where it is read as text as well
    # For the fitted tables.
    destinations: Array  # the commonest tokens, commonest first
    mean_query: Array  # [layer, head, d_head], scaled and rotated as W_query is
    bias: Array  # [layer, head, destination]: minus the log of its mean over the sources

    def scaled_rarity(self, ids: Array) -> Array:
        rarity = self.rarity[ids].clip(max=USUAL_RARITY + 2 * RARITY_STEP)
        return (rarity - USUAL_RARITY) / RARITY_STEP

    def unnormalised(self, factors: Factors, head: Head, read: Key) -> Lift:
        """The terms between a destination and a source, or the token before the source."""
        weights = self.weights[head][TOP_RUNG].tolist()
        weight_of = {term.feature: weights[index] for index, term in enumerate(TERMS)}
        E = factors.E(head.layer)
        maps = self.maps[head.layer]

        to_query = (
            maps[OWN_MAP] @ factors.W_query(head) * weight_of[Product(Query.DESTINATION, read)]
        )
        mean_query = self.mean_query[head] * weight_of[Product(Query.MEAN, read)]
        queries = Factor(E, to_query)[self.destinations]
        queries += mean_query - self.mean_token[head.layer] @ to_query
        to_key = maps[OWN_MAP if read is Key.SOURCE else PREVIOUS_MAP] @ factors.W_K(head)
        circuit = FactoredCircuit(Factor(E, to_key), Factor(Tokens(queries)))

        if_rare = weight_of[Plain.RARE_DUPLICATE if read is Key.SOURCE else Plain.RARE_INDUCTION]
        rarity = self.scaled_rarity(self.destinations)
        if_usual = weight_of[Plain.DUPLICATE if read is Key.SOURCE else Plain.INDUCTION]
        if_equal = if_usual + if_rare * rarity
        return Lift(circuit, self.destinations, bias=0 * if_equal, if_equal=if_equal)

    def source_probabilities(self) -> Array:
        """Each token's probability. The description must hold torch's tensors."""
        return (-self.rarity).softmax(0)

    def lift(self, factors: Factors, head: Head) -> Lift:
        return replace(self.unnormalised(factors, head, Key.SOURCE), bias=self.bias[head])

    def previous_lift(self, factors: Factors, head: Head) -> Lift:
        """The lift of the token before the source. Few heads need it, so its bias is not stored."""
        unnormalised = self.unnormalised(factors, head, Key.PREVIOUS)
        return replace(
            unnormalised, bias=unnormalised.normalising_bias(self.source_probabilities())
        )


def save_description(description: Description | None, path: Path = DESCRIPTION) -> None:
    save_tensors(path, vars(description) if description else {})


def load_description(path: Path = DESCRIPTION, numpy: bool = False) -> Description | None:
    """The stored description, or None if the describe stage has not run or fitted nothing."""
    tensors = migration.surrogate(load_tensors(path, numpy)) if path.parent.is_dir() else {}
    return Description(**tensors) if tensors else None


def required(description: Description | None, key: str) -> Description:
    if description is None:
        raise QkovError(
            f"{key} needs the heads' descriptions. Run `dvc repro describe` in a project, with "
            "more text in corpus.path if it says that there is too little."
        )
    return description


def chosen_ranking(ranking: str, arch: Architecture, description: Description | None) -> str:
    """What `tables.ranking` comes to for this model."""
    if ranking == "fitted" and arch.n_layers:
        required(description, "params.yaml: tables.ranking: fitted")
    if ranking == "auto":
        return "raw" if arch.attention_only or description is None else "fitted"
    return ranking
