"""A fitted table: how much more than other sources a destination wants this one."""

from dataclasses import dataclass

import numpy as np

from qkov.circuits.arrays import Array, as_numpy, library
from qkov.circuits.circuit import EVERY, Factor, FactoredCircuit, Ids, Tokens, largest

SAMPLE = 1500


@dataclass(frozen=True)
class Lift:
    """A circuit onto some `destinations`, with a `bias` for each, and more for equal tokens."""

    circuit: FactoredCircuit
    destinations: Array
    bias: Array
    if_equal: Array

    def rows(self, sources: Ids) -> Array:
        """[source, place among the destinations]"""
        equal = library(self.bias).asarray(sources)[:, None] == self.destinations
        return self.circuit.block(sources, EVERY) + self.bias + equal * self.if_equal

    def column(self, place: int) -> Array:
        """Every token's entry for one of the destinations."""
        column = self.circuit.T.rows([place])[0] + self.bias[place]
        column[self.destinations[place]] += self.if_equal[place]
        return column

    def bias_for(self, p: Array) -> Array:
        """What turns scores into lifts: minus the log of each destination's mean over sources.

        An even sample by the probabilities `p` stands in for all but the destination itself.
        """
        torch = library(p)
        drawn = torch.searchsorted(p.cumsum(0), (torch.arange(SAMPLE) + 0.5) / SAMPLE)
        sources, counts = drawn.clamp(max=len(p) - 1).unique(return_counts=True)
        scores = self.circuit.block(sources, EVERY).add_((counts / SAMPLE).log()[:, None])
        others = scores.masked_fill_(sources[:, None] == self.destinations, -np.inf).logsumexp(0)
        own = (self.circuit.sources[self.destinations] * self.circuit.targets.whole).sum(1)
        return -others.logaddexp(own + self.if_equal + p[self.destinations].log())

    def few_top(self, sources: Ids, k: int) -> tuple[Array, Array]:
        """A few sources' k best entries, and their destinations' token ids."""
        scores, places = largest(self.rows(sources), min(k, len(self.destinations)))
        return scores, as_numpy(self.destinations)[places]

    def top(self, sources: Array, k: int) -> tuple[Array, Array]:
        """The same for many sources, by the compiled scan. The bias rides in one more dimension."""
        torch, count = library(sources), len(self.destinations)
        keys, queries = self.circuit.sources[sources], self.circuit.targets.whole
        keys = torch.cat([keys, keys.new_ones(len(keys), 1)], 1)
        queries = torch.cat([queries, self.bias[:, None]], 1)
        biased = FactoredCircuit(Factor(Tokens(keys)), Factor(Tokens(queries)))
        scores, places = biased.top(EVERY, min(k + 1, count))
        # Each source's entry for itself is not the circuit's, so it competes separately.
        place_of = torch.full((len(self.circuit.sources),), -1)
        place_of[self.destinations] = torch.arange(count)
        own = place_of[sources]
        own_score = (keys * queries[own]).sum(1) + self.if_equal[own]
        scores = scores.masked_fill(places == own[:, None], -torch.inf)
        scores = torch.cat([scores, own_score.masked_fill(own < 0, -torch.inf)[:, None]], 1)
        order = scores.argsort(dim=1, descending=True, stable=True)[:, : min(k, count)]
        places = torch.cat([places, own[:, None]], 1).gather(1, order)
        return scores.gather(1, order), self.destinations[places]
