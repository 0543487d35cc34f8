"""Which tokens rest, from their ids alone. A description needs that, since it runs no layer."""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Int
from torch import Tensor

from qkov.measures.resting import Lengths, stays_long
from qkov.models.run.shapes import Windows

MOSTLY = 0.5
LEAST_SHARE = 0.1  # of the windows, which must have a marker for it to be a kind of its own


def _first_of(chosen: Bool[Tensor, "window pos"]) -> Bool[Tensor, "window pos"]:
    return chosen & (chosen.cumsum(-1) == 1)


@dataclass(frozen=True)
class RestingRule:
    """Each of `positions` is a *kind* of resting token. The first of the `markers` is one more.

    Markers are tokens such as the full stop and the line break, of which only the first rests.
    """

    positions: Int[Tensor, " kind"]  # 0 comes first
    markers: Int[Tensor, " token"]

    @property
    def n_kinds(self) -> int:
        return len(self.positions) + bool(len(self.markers))

    def kinds(self, ids: Windows) -> Bool[Tensor, "kind window pos"]:
        at_position = torch.arange(ids.shape[1]) == self.positions[:, None]
        by_position = at_position[:, None].expand(-1, len(ids), -1)
        if not len(self.markers):
            return by_position
        is_marker = torch.isin(ids, self.markers) & ~at_position.any(0)
        return torch.cat([by_position, _first_of(is_marker)[None]])


def _markers(ids: Windows, resting: Bool[Tensor, "window pos"]) -> Int[Tensor, " token"]:
    """The tokens that mostly rest, if no token before them in the window has."""
    first = _first_of(resting)
    if first.any(1).float().mean() < LEAST_SHARE:
        return ids.new_zeros(0)
    had_the_chance = first | (resting.cumsum(1) == 0)
    candidates, times_resting = ids[first].unique(return_counts=True)
    chances = (ids[had_the_chance] == candidates[:, None]).sum(1)
    markers: Tensor = candidates[times_resting >= MOSTLY * chances]
    return markers


def find_rule(ids: Windows, lengths: Lengths) -> RestingRule:
    """Find the rule from the model's own streams on this text. Passing ones follow no rule."""
    resting = stays_long(lengths)
    resting[:, 0] = True
    always = resting.float().mean(0) >= MOSTLY
    return RestingRule(always.nonzero().squeeze(1), _markers(ids[:, ~always], resting[:, ~always]))
