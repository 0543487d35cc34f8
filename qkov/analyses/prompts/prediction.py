"""One run of a text, perhaps with some parts changed, and the token that is to be explained."""

from collections.abc import Sequence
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
    def __init__(
        self, run: ModelRun, answers: Sequence[int] = (), rivals: Sequence[int] = ()
    ) -> None:
        """The run keeps PREDICTION_SITES. By default the answer is the likeliest but the rivals."""
        self.run = run
        self.model = run.model
        self.recording = run.recording
        self.ids: list[int] = run.ids.tolist()
        self.decomposition = Decomposition(run.model, run.recording, edits=run.edits)
        self.logits: Logits = run.model.logits(run.recording.final[-1]).double()
        self.rivals = list(rivals)
        likeliest = self.logits.topk(1 + len(rivals)).indices.tolist()
        self.answers = list(answers) or [next(top for top in likeliest if top not in rivals)]
        self.answer = self.likeliest_of(self.answers)

    def likeliest_of(self, tokens: list[int]) -> int:
        return tokens[int(self.logits[tokens].argmax())]

    @property
    def metric(self) -> Metric:
        """The answers' log-probability, or their lead over the rivals."""
        if not self.rivals:
            return LogProbability(self.model, *self.answers)
        return LogitDifference(self.model, [self.answers], [self.rivals])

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
        return logit_pushes(self.decomposition, self.answers, self.rivals)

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
