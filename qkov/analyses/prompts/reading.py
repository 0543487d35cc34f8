"""One run of a text, perhaps with some parts changed, and the token that is to be explained."""

from collections.abc import Sequence
from functools import cached_property

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.circuits.components import Component, End, Head, Neuron
from qkov.measures.mean_outputs import OUTPUT_SITES
from qkov.measures.pushes import Pushes, pushes
from qkov.measures.resting import Mask, is_text
from qkov.models.run.changes import Edit, editing
from qkov.models.run.model import Model

Logits = Float[Tensor, "*runs vocab"]


class Reading:
    def __init__(
        self,
        model: Model,
        ids: list[int],
        answer: int | None = None,
        versus: int | None = None,
        edits: Sequence[Edit] = (),
    ) -> None:
        """With no answer, it is the likeliest token that is not `versus`."""
        self.model = model
        self.ids = ids
        self.edits = edits
        self.trace = model.trace(ids, *OUTPUT_SITES, "value", "pattern", hooks=editing(edits))
        self.logits: Logits = model.logits(self.trace.final[-1]).double()
        if answer is None:
            answer = next(top for top in self.logits.topk(2).indices.tolist() if top != versus)
        self.answer: int = answer
        self.versus = versus

    @cached_property
    def is_source(self) -> Mask:
        """The positions that a head may be said to read.

        Idle heads rest on BOS, and in some models on a mark within the text. A text's own first and
        last tokens count, whether or not heads rest on them.
        """
        first = self.model.arch.first
        is_source = is_text(self.trace)
        is_source[first:][:1] = True
        is_source[first:][-1:] = True
        return is_source

    @cached_property
    def pushes(self) -> Pushes:
        return pushes(self.model, self.trace, self.answer, self.versus)

    def push(self, component: Component) -> float:
        """A neuron's is a part of its MLP's."""
        match component:
            case End():
                return self.pushes.direct
            case Head():
                return float(self.pushes.heads[component].sum())
            case Neuron(layer, neuron):
                return float(self.neuron_pushes[layer][neuron])
        return self.pushes.mlp[self.model.arch.mlps().index(component)]

    @cached_property
    def neuron_pushes(self) -> dict[int, Float[Tensor, " d_mlp"]]:
        """By layer."""
        mlps = self.model.mlps
        layers = [mlp.layer for mlp in self.model.arch.mlps() if mlps.n_neurons(mlp.layer)]
        by_layer = {}
        for layer, activations in zip(layers, self.trace.neurons, strict=True):
            scaled = activations[-1] / mlps.output_scale(layer, activations[-1])
            by_layer[layer] = scaled * (mlps.output_vectors(layer) @ self.pushes.direction)
        return by_layer

    def odds(self, logits: Logits) -> Float[Tensor, "*runs"]:
        """The answer's log-odds: over `versus`, or else over all other tokens together."""
        if self.versus is not None:
            return logits[..., self.answer] - logits[..., self.versus]
        is_answer = torch.arange(logits.shape[-1]) == self.answer
        return logits[..., self.answer] - logits.masked_fill(is_answer, -torch.inf).logsumexp(-1)

    def fall(self, odds: Tensor) -> Tensor:
        """From this run to one with these odds: of the lead, or else of the log-probability."""
        own = self.odds(self.logits)
        if self.versus is not None:
            return own - odds
        return torch.nn.functional.logsigmoid(own) - torch.nn.functional.logsigmoid(odds.double())
