"""One run of a text, perhaps with some parts changed, and the token that is to be explained."""

from functools import cached_property

from jaxtyping import Float
from torch import Tensor

from qkov.circuits.components import Component, Neuron
from qkov.engine.decomposition import PUSH_SITES, Decomposition, Pushes, logit_pushes
from qkov.engine.metrics import LogitDifference, LogProbability, Metric
from qkov.engine.run import ModelRun
from qkov.measures.resting import Mask, is_text
from qkov.models.run.hooks import Site

Logits = Float[Tensor, " vocab"]
PREDICTION_SITES: tuple[Site, ...] = (*PUSH_SITES, "neurons")


class Prediction:
    def __init__(self, run: ModelRun, answer: int | None = None, versus: int | None = None) -> None:
        """The run keeps PREDICTION_SITES. By default the answer is the likeliest but `versus`."""
        self.run = run
        self.model = run.model
        self.recording = run.recording
        self.ids: list[int] = run.ids.tolist()
        self.decomposition = Decomposition(run.model, run.recording, edits=run.edits)
        self.logits: Logits = run.model.logits(run.recording.final[-1]).double()
        if answer is None:
            answer = next(top for top in self.logits.topk(2).indices.tolist() if top != versus)
        self.answer: int = answer
        self.versus = versus

    @property
    def metric(self) -> Metric:
        """The answer's log-probability, or its lead over `versus`."""
        if self.versus is None:
            return LogProbability(self.model, self.answer)
        return LogitDifference(self.model, [[self.answer]], [[self.versus]])

    @cached_property
    def is_source(self) -> Mask:
        """The positions that a head may be said to read.

        Idle heads rest on BOS, and in some models on a mark within the text. A text's own first and
        last tokens count, whether or not heads rest on them.
        """
        is_source = is_text(self.recording)
        words = self.run.is_word.nonzero()
        is_source[words[:1]] = True
        is_source[words[-1:]] = True
        return is_source

    @cached_property
    def pushes(self) -> Pushes:
        return logit_pushes(self.decomposition, self.answer, self.versus)

    @cached_property
    def neuron_pushes(self) -> dict[int, Float[Tensor, " d_mlp"]]:
        """By layer. A neuron's push is a part of its MLP's."""
        return {
            layer: self.decomposition.neuron_pushes(layer, self.pushes.direction).squeeze(0)
            for layer in self.recording.neurons
        }

    def push(self, component: Component) -> float:
        if isinstance(component, Neuron):
            return float(self.neuron_pushes[component.layer][component.neuron])
        return self.pushes.parts[component]
