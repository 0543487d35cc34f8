"""Stored keys and values, so that a run need compute only some of a text's positions."""

from dataclasses import dataclass

import torch
from torch import Tensor

from qkov.circuits.architecture import Architecture
from qkov.models.run.shapes import Pattern, PerHead, Positions


def _columns(positions: Positions, like: Tensor) -> Tensor:
    """An index of these source positions, for every head and query."""
    return positions[..., None, None, :].expand(*like.shape[:-1], -1)


@dataclass(frozen=True)
class KVCache:
    """Each layer's keys and values at every position. A run against them leaves them as they are.

    The run's own keys and values stand in for the stored ones at its positions, which may differ
    from row to row. It may have more batch axes in front, as when several patches are tried at
    once. The stored ones are not copied for those: einsum folds such axes into the queries.
    """

    keys: list[PerHead]
    values: list[PerHead]

    def scores(self, layer: int, queries: PerHead, keys: PerHead, positions: Positions) -> Pattern:
        """queries . keys, for every source."""
        on_stored = torch.einsum("...qd,...sd->...qs", queries, self.keys[layer])
        on_new = queries @ keys.mT
        return on_stored.scatter(-1, _columns(positions, on_new), on_new)

    def mix(self, layer: int, pattern: Pattern, values: PerHead, positions: Positions) -> PerHead:
        """pattern @ values, over every source."""
        columns = _columns(positions, pattern)
        on_stored = pattern.scatter(-1, columns, 0)
        from_stored = torch.einsum("...qs,...sd->...qd", on_stored, self.values[layer])
        return from_stored + pattern.gather(-1, columns) @ values


class GrowingCache(KVCache):
    """For writing text: each run goes on where the last one stopped, and its own are kept."""

    @classmethod
    def empty(cls, arch: Architecture, n_sequences: int, length: int) -> "GrowingCache":
        shape = (arch.n_layers, n_sequences, arch.n_heads, length, arch.d_head)
        return cls(keys=list(torch.empty(shape)), values=list(torch.empty(shape)))

    def scores(self, layer: int, queries: PerHead, keys: PerHead, positions: Positions) -> Pattern:
        return queries @ _extend(self.keys[layer], keys, positions).mT

    def mix(self, layer: int, pattern: Pattern, values: PerHead, positions: Positions) -> PerHead:
        return pattern @ _extend(self.values[layer], values, positions)


def _extend(stored: PerHead, new: PerHead, positions: Positions) -> PerHead:
    """Stores the new vectors, and gives all up to them."""
    end = int(positions[-1]) + 1
    stored[..., end - len(positions) : end, :] = new
    return stored[..., :end, :]
