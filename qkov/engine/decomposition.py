"""Splitting a stream, or a logit, among the parts that wrote it.

With every norm's scale frozen at what it was in a run, the stream is a sum of what the parts write,
and a logit or a head's input is linear in that sum. What a part adds to a logit in this way is its
direct logit attribution, or *push*.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.circuits.components import Component, End, Head, Mlp, Resid
from qkov.engine.edits import Edit
from qkov.models.run.hooks import Recording, Site
from qkov.models.run.model import Model
from qkov.models.run.norms import head_scale
from qkov.models.run.shapes import HeadInput, Neurons, Pattern, PerHead, Stream

BIASES = "biases"
Part = Component | str  # the text is BIASES
Scale = Float[Tensor, "*batch pos 1"]
PUSH_SITES: tuple[Site, ...] = ("stream", "value", "pattern", "output", "mlp")
ROUNDING = 1e-4


def at_positions(positions: slice) -> Callable[[Tensor], Tensor]:
    return lambda value: value[..., positions, :]


LAST = at_positions(slice(-1, None))
EVERYWHERE = at_positions(slice(None))


def _scale_between(edited: Tensor, unedited: Tensor) -> Scale:
    """What an edit multiplied each vector by. It is NaN where the edit did something else."""
    square = unedited.square().sum(-1, keepdim=True)
    scale = (edited * unedited).sum(-1, keepdim=True) / square
    miss = (edited - scale * unedited).norm(dim=-1, keepdim=True)
    return scale.where(miss <= ROUNDING * square.sqrt() * scale.abs().clamp(min=1), torch.nan)


@dataclass(frozen=True)
class Decomposition:
    """Of one run, at the positions that `at` takes from any of its values."""

    model: Model
    recording: Recording
    at: Callable[[Tensor], Tensor] = LAST
    edits: Sequence[Edit] = ()  # that the run was made with

    def _is_edited(self, site: Site, layer: int) -> bool:
        return any(edit.spot[:2] == (site, layer) for edit in self.edits)

    # The frozen norms

    def _after_heads(self, layer: int) -> Float[Tensor, "*batch 1 pos 1"]:
        return self.model.attention.output_scale(layer, self.at(self.recording.output[layer]))

    def final_scale(self) -> Scale:
        return self.model.norm_scale(self.at(self.recording.final))

    def logit_scale(self, layer: int) -> Float[Tensor, "*batch 1 pos 1"]:
        """What the norms between a layer's heads and the logits divide by."""
        return self.final_scale().unsqueeze(-3) * self._after_heads(layer)

    def stream_scale(self, layer: int) -> Scale:
        """What the norm before a layer's heads divides by."""
        stream = self.at(self.recording.stream[layer])
        has_norm = self.model.arch.norm_before
        return self.model.norm_scale(stream) if has_norm else torch.ones_like(stream[..., :1])

    def input_scale(self, site: HeadInput, layer: int) -> Float[Tensor, "*batch #head pos 1"]:
        """What all the norms between the stream and a head's input divide by."""
        model = self.model
        scale = self.stream_scale(layer).unsqueeze(-3)
        if site == "value" or model.arch.qk_norm == "none":
            return scale
        normed = model.norm_input(self.at(self.recording.stream[layer]))
        vectors = model.attention.biased(site, layer, model.attention.unbiased(site, layer, normed))
        return scale * head_scale(model.weights, site, layer, vectors)

    # Heads

    def head_outputs(self, layer: int) -> PerHead:
        """After any norm on them. Times its W_O, a head's is its part of the stream."""
        return self.at(self.recording.output[layer]) / self._after_heads(layer)

    def head_directions(self, layer: int, direction: Stream) -> PerHead:
        """What to multiply each head's output by, for what it writes along `direction`."""
        return self.model.attention.project_back(layer, direction) / self._after_heads(layer)

    def source_pushes(self, layer: int, direction: Stream, values: PerHead) -> Pattern:
        """What each head writes along `direction` for each source, if those have these values."""
        if_attended = self.head_directions(layer, direction) @ values.mT
        return if_attended.mul_(self.at(self.recording.pattern[layer]))

    def head_edit_scales(self, layer: int) -> Float[Tensor, "*batch head pos 1"]:
        """What edits multiplied each head's output by, or NaN where they replaced it."""
        outputs = self.at(self.recording.output[layer])
        if not self._is_edited("output", layer):
            return torch.ones_like(outputs[..., :1])
        bias = self.model.weights.extras["b_V"][layer, :, None]
        unedited = self.at(self.recording.pattern[layer]) @ self.recording.value[layer]
        return _scale_between(outputs + bias, unedited + bias)

    def _heads_and_bias(
        self, layer: int
    ) -> tuple[Float[Tensor, "*batch head pos d_model"], Stream]:
        """Value biases count among the biases, and so does what scaling a head does to its own."""
        model = self.model
        outputs = self.at(self.recording.output[layer])
        bias = model.weights.b_O[layer]
        if self._is_edited("output", layer):
            scales = self.head_edit_scales(layer).nan_to_num(1)
            moved = (scales - 1) * model.weights.extras["b_V"][layer, :, None]
            outputs = outputs - moved
            bias = bias + model.attention.project_each(layer, moved).sum(-3)
        scale = self._after_heads(layer)
        return model.attention.project_each(layer, outputs) / scale, bias / scale.squeeze(-3)

    # Neurons

    def neuron_pushes(self, layer: int, direction: Stream) -> Neurons:
        """What each neuron writes along `direction`, as far as an edit of its MLP leaves that."""
        model = self.model
        activations = self.at(self.recording.neurons[layer])
        scaled = activations / model.mlps.output_scale(layer, activations)
        if self._is_edited("mlp", layer):
            unedited = model.without_mean(model.mlps.project_out(layer, activations))
            edited = model.without_mean(self.at(self.recording.mlp[layer]))
            scaled = scaled * _scale_between(edited, unedited).nan_to_num(0)
        return scaled * (direction @ model.mlps.output_vectors(layer).T)

    # All parts

    def parts(self, until: int) -> dict[Part, Stream]:
        """They sum to the stream that enters layer `until`. The biases come last.

        An edit of a stream is a part too, under that stream's name.
        """
        recording = self.recording
        embedding = recording.streams[0] if self.edits else recording.embedding
        parts: dict[Part, Stream] = {End.EMBEDDING: self.at(embedding)}
        biases = torch.zeros_like(self.at(embedding))
        for layer in range(until):
            heads, bias = self._heads_and_bias(layer)
            parts |= {Head(layer, head): written for head, written in enumerate(heads.unbind(-3))}
            biases = biases + bias
            if layer in recording.mlp:
                parts[Mlp(layer)] = self.at(recording.mlp[layer])
            if self._is_edited("stream", layer + 1):
                parts[Resid(layer + 1)] = self.at(recording.streams[layer + 1]) - sum(
                    parts.values(), biases
                )
        return parts | {BIASES: biases}

    def pushes(self, direction: Stream) -> dict[Part, Float[Tensor, "*batch pos"]]:
        """Each part's share of the normed final stream's product with a centred `direction`."""
        scaled = direction / self.final_scale()
        parts = self.parts(self.model.arch.n_layers)
        return {part: (written * scaled).sum(-1) for part, written in parts.items()}


class Pushes(NamedTuple):
    """On one logit, at the last position of one text."""

    parts: dict[Part, float]
    by_source: Float[Tensor, "layer head source"]  # each head's
    attention: Float[Tensor, "layer head source"]
    direction: Float[Tensor, "1 d_model"]  # what is written along it is a push


def _as_one_token(decomposition: Decomposition, tokens: Sequence[int]) -> tuple[Tensor, Tensor]:
    """An unembedding and a bias that give this run's log of the tokens' summed exponentials.

    Each token counts by its share of the set's probability. The shares' entropy joins the bias.
    """
    model = decomposition.model
    unembeddings = model.weights.W_U.T[list(tokens)].float()
    biases = model.weights.b_U[list(tokens)]
    shares = (unembeddings @ model.norm(decomposition.recording.final[-1]) + biases).softmax(0)
    return shares @ unembeddings, shares @ biases + torch.special.entr(shares).sum()


def logit_pushes(
    decomposition: Decomposition, answers: Sequence[int], rivals: Sequence[int] = ()
) -> Pushes:
    """The pushes on the answers' centred logit, or on its lead over the rivals', before any cap."""
    arch = decomposition.model.arch
    recording = decomposition.recording
    unembedding, bias = _as_one_token(decomposition, answers)
    if rivals:
        their_unembedding, their_bias = _as_one_token(decomposition, rivals)
        unembedding, bias = unembedding - their_unembedding, bias - their_bias
    parts = {part: float(push) for part, push in decomposition.pushes(unembedding).items()}
    parts[BIASES] += float(bias)

    direction = unembedding / decomposition.final_scale()
    attention = torch.zeros(arch.n_layers, arch.n_heads, len(recording.final))
    by_source = torch.zeros_like(attention)
    for layer, pattern in enumerate(recording.pattern):
        attention[layer] = pattern[:, -1]
        unedited = decomposition.source_pushes(layer, direction, recording.value[layer])
        by_source[layer] = (unedited * decomposition.head_edit_scales(layer)).squeeze(1)
    # A head whose output was replaced pushes through no source, and so through the last.
    for layer, head in by_source[..., -1].isnan().nonzero().tolist():
        by_source[layer, head] = 0
        by_source[layer, head, -1] = parts[Head(layer, head)]
    return Pushes(parts, by_source, attention, direction)
