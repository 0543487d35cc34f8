"""An opened model's tensors on one device."""

from collections.abc import Iterable
from dataclasses import fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from qkov.analyses.corpus.params import CorpusParams
from qkov.analyses.corpus.work import mean_outputs, read_corpus
from qkov.analyses.neurons.rows import NeuronTables
from qkov.analyses.neurons.survey import Survey, Text, chosen_layers, take_survey
from qkov.api.cache import SAMPLE_CORPUS, sample_means_file, sample_survey_file
from qkov.api.opened import MODEL, Opened
from qkov.circuits.circuit import Tokens
from qkov.circuits.components import Component
from qkov.circuits.factors import Factors
from qkov.circuits.weights import Weights
from qkov.engine.baselines import Means
from qkov.measures.description import Description
from qkov.measures.neurons import SURVEY
from qkov.measures.surrogate import Surrogate
from qkov.models.run.mlp import Mlps
from qkov.models.run.model import Model

SAMPLE = CorpusParams(path=str(SAMPLE_CORPUS), column=None, run_tokens="auto", window=256)
SURVEY_WINDOW = 128
SURVEY_PASSAGES = 5
HELD_OUT_EVERY = 4  # more than a project holds out, since there is less text


def _in_torch(value: Any) -> Any:
    """With tensors on the default device for its arrays. On the CPU nothing is copied."""
    if isinstance(value, np.ndarray):
        return torch.as_tensor(value)
    if isinstance(value, dict):
        return {name: _in_torch(part) for name, part in value.items()}
    if isinstance(value, Tokens):
        return Tokens(_in_torch(value.vectors))
    if isinstance(value, Weights | Factors | Description):
        parts = {field.name: getattr(value, field.name) for field in fields(value)}
        return replace(value, **_in_torch(parts))
    return value


class Loaded:
    def __init__(self, opened: Opened) -> None:
        self.opened = opened
        mlps = Mlps.load(opened.factors.arch, opened.mlp_files)
        self.model = Model(_in_torch(opened.factors.weights), opened.factors.vocabulary, mlps)
        if opened.has_modules:
            opened.require_same_model()
            self.model([0])  # which has transformers read them, while they are known to be right

    @cached_property
    def factors(self) -> Factors:
        factors: Factors = _in_torch(replace(self.opened.factors, weights=self.model.weights))
        return factors

    @cached_property
    def surrogate(self) -> Surrogate:
        description = _in_torch(self.opened.description('"described"'))
        return Surrogate(self.model, self.factors, description)

    @cached_property
    def means(self) -> Means:
        """The project's. With none, the sample corpus gives them, and the cache keeps them."""
        if stored := self.opened.means():
            return Means(_in_torch(stored), count=1)

        def write(file: Path) -> None:
            mean_outputs(self.model, SAMPLE).save(file)

        return Means.load(sample_means_file(self.opened.factors, write))

    def _sample_survey(self, layers: list[int]) -> NeuronTables:
        def write(file: Path) -> None:
            _, ids = read_corpus(self.model, SAMPLE.model_copy(update={"window": SURVEY_WINDOW}))
            text = Text(ids, torch.arange(len(ids)) % HELD_OUT_EVERY == 1)
            take_survey(self.model, self.factors, text, layers, SURVEY_PASSAGES).save(file)

        survey = Survey.load(sample_survey_file(self.opened.factors, layers, write))
        return NeuronTables(self.model, self.factors, survey)

    @cached_property
    def neurons(self) -> NeuronTables:
        """From the project's survey, or else from one of the sample corpus, which is cached."""
        if (self.opened.project / SURVEY).is_file():
            self.opened.require_own_results("neurons")
            return NeuronTables(self.model, self.factors, Survey.load(self.opened.project / SURVEY))
        n_layers = self.model.arch.resolve_auto("neurons.layers", "auto")
        return self._sample_survey(chosen_layers(self.model, n_layers))

    def neurons_of(self, layer: int) -> NeuronTables:
        """A layer that the usual survey leaves out gets one of its own."""
        return self.neurons if layer in self.neurons.survey.layers else self._sample_survey([layer])

    def prepare_for(self, components: Iterable[Component]) -> None:
        """A head's value needs its bias, which formats before 5 left in the model's files alone."""
        extras = self.model.weights.extras
        if "b_V" not in extras and any(part in self.model.arch.heads() for part in components):
            from qkov.models.load.checked import load_model

            self.opened.require_same_model()
            with torch.device("cpu"):
                model, _ = load_model(self.opened.project / MODEL)
            extras["b_V"] = model.weights.extras["b_V"].to(torch.get_default_device())
