"""A fitted table: how much more than other sources a destination wants this one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from qkov.circuits.arrays import Array, as_numpy, library
from qkov.circuits.circuit import EVERY, Factor, FactoredCircuit, TokenIds, Tokens, largest

if TYPE_CHECKING:
    from torch import Tensor

SAMPLED_SOURCES = 1500
NO_PLACE = -1  # of a token that is no destination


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
