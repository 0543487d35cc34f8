"""The tokens on which idle heads rest: the first of a window, and any whose stream grows long.

A resting token's stream is many times longer than the others', and says next to nothing of the
text. It draws most of the attention, so it would swamp any mean or score that counted it.
"""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from qkov.models.run.attention import in_view
from qkov.models.run.hooks import Recording
from qkov.models.run.shapes import Windows

LONG = 5.0  # times the length of the window's median stream in that layer
LASTING = 1 / 3  # of the layers. A stream that is long in fewer is a *passing* one

Lengths = Float[Tensor, "layer *window pos"]  # of the stream that enters each layer
Mask = Bool[Tensor, "*window pos"]


def stream_lengths(recording: Recording) -> Lengths:
    """The recording must have the site "stream"."""
    lengths = recording.final.new_empty(len(recording.stream), *recording.final.shape[:-1])
    for layer, stream in enumerate(recording.stream):
        lengths[layer] = stream.detach().norm(dim=-1)
    return lengths


def is_long(lengths: Lengths, usual: Lengths | None = None) -> Bool[Tensor, "layer *window pos"]:
    """A changed model may make most streams long, and is judged by the `usual` one's lengths."""
    if usual is None:
        usual = lengths
    return lengths >= LONG * usual.median(-1, keepdim=True).values


def stays_long(lengths: Lengths, usual: Lengths | None = None) -> Mask:
    return is_long(lengths, usual).float().mean(0) >= LASTING


def is_resting(lengths: Lengths) -> Mask:
    """The first layer is not asked: it reads bare embeddings, where a long one is merely odd."""
    resting = is_long(lengths[1:]).any(0)
    resting[..., 0] = True
    return resting


def is_text(recording: Recording) -> Mask:
    """Every position that is not a resting token."""
    return ~is_resting(stream_lengths(recording))


def text_pairs(text: Mask) -> Bool[Tensor, "*window 1 dest source"]:
    """Where both a destination and a source are text. The axis of size 1 is for the heads."""
    return text[..., None, :, None] & text[..., None, None, :]


def text_in_view(text: Mask, window: int) -> Bool[Tensor, "*window 1 dest source"]:
    """Those of `text_pairs` that a layer with this attention window can see."""
    length = text.shape[-1]
    return text_pairs(text) & in_view(torch.arange(length), length, window)


def mean_over(
    text: Mask, vectors: Float[Tensor, "*window head pos width"]
) -> Float[Tensor, "*window head 1 width"]:
    """For each window and head."""
    shares = text / text.sum(-1, keepdim=True).clamp(min=1)
    return torch.matmul(shares[..., None, None, :], vectors)


# Which tokens rest, from their ids alone. A description needs that, since it runs no layer.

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
