"""Stored keys and values, so that a run need compute only some of a text's positions."""

from dataclasses import dataclass

import torch

from qkov.circuits.architecture import Architecture
from qkov.models.run.shapes import PerHead, Positions


@dataclass(frozen=True)
class KVCache:
    """Each layer's keys and values at every position. A run against them leaves them as they are.

    The run's own keys and values stand in for the stored ones at its positions, which may differ
    from row to row. It may have more batch axes in front, as when several patches are tried at
    once, and gradients pass through it.
    """

    keys: list[PerHead]
    values: list[PerHead]

    def all_keys(self, layer: int, keys: PerHead, positions: Positions) -> PerHead:
        return self._merge(self.keys[layer], keys, positions)

    def all_values(self, layer: int, values: PerHead, positions: Positions) -> PerHead:
        return self._merge(self.values[layer], values, positions)

    def _merge(self, stored: PerHead, new: PerHead, positions: Positions) -> PerHead:
        places = positions[..., None, :, None].expand_as(new)
        for_each_trial = stored.expand(*new.shape[:-2], -1, -1)
        return for_each_trial.scatter(dim=-2, index=places, src=new)


class GrowingCache(KVCache):
    """For writing text: each run goes on where the last one stopped, and its own are kept."""

    @classmethod
    def empty(cls, arch: Architecture, n_sequences: int, length: int) -> "GrowingCache":
        shape = (arch.n_layers, n_sequences, arch.n_heads, length, arch.d_head)
        return cls(keys=list(torch.empty(shape)), values=list(torch.empty(shape)))

    def _merge(self, stored: PerHead, new: PerHead, positions: Positions) -> PerHead:
        end = int(positions[-1]) + 1
        stored[..., end - len(positions) : end, :] = new
        return stored[..., :end, :]
