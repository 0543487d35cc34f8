"""The API's calls that need torch, which is imported only when one is made."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from qkov.analyses.graph.scoring import Score
from qkov.analyses.graph.work import Found
from qkov.circuits.circuit import Tokens
from qkov.circuits.factors import Factors
from qkov.circuits.weights import Weights
from qkov.measures.described import Described
from qkov.measures.description import Description
from qkov.measures.terms import TOP_RUNG
from qkov.models.run.mlp import Mlps, Place
from qkov.models.run.model import Model
from qkov.notebook.graphing import graph_of_rows, score_on_rows
from qkov.notebook.opened import MODEL, Opened
from qkov.notebook.patching import patch_rows
from qkov.notebook.rows import GivenRows
from qkov.runtime.device import on_device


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


def _mlps(opened: Opened) -> Mlps:
    mlps = Mlps(opened.factors.arch, opened.project / MODEL)
    if files := opened.mlp_files:
        for name in files.own.layouts:
            mlps.tensors[name] = files.own.tensor(name)
        for name, stored in files.places.items():
            place = Place(*stored)
            matrix = files.published[place.file].tensor(place.key)
            mlps.tensors[name] = matrix.T.contiguous() if place.transposed else matrix
    return mlps


class Loaded:
    """An opened model's tensors on one device."""

    def __init__(self, opened: Opened) -> None:
        self.opened = opened
        self.model = Model(
            _in_torch(opened.factors.weights), opened.factors.vocabulary, _mlps(opened)
        )
        if opened.has_modules:
            opened.require_same_model()
            self.model([0])  # which has transformers read them, while they are known to be right

    @cached_property
    def factors(self) -> Factors:
        factors: Factors = _in_torch(replace(self.opened.factors, weights=self.model.weights))
        return factors

    @cached_property
    def described(self) -> Described:
        description = _in_torch(self.opened.description("described=True"))
        return Described(self.model, self.factors, description)


class Runner:
    """The model is loaded by the first call, and stays loaded."""

    def __init__(self, opened: Opened) -> None:
        self.opened = opened
        self.by_device: dict[torch.device, Loaded] = {}

    def _loaded(self) -> Loaded:
        """A call that does not fit on the GPU starts again on the CPU, and needs a copy there."""
        self.opened.require_intact()
        device = torch.get_default_device()
        if device not in self.by_device:
            self.by_device[device] = Loaded(self.opened)
        return self.by_device[device]

    @on_device
    def attention(self, ids: list[int], described: bool) -> NDArray[np.float32]:
        loaded = self._loaded()
        arch = loaded.model.arch
        batch = torch.tensor([ids])
        if described:
            heads = loaded.described
            by_layer = [heads.patterns(layer, batch)[TOP_RUNG] for layer in range(arch.n_layers)]
        else:
            by_layer = loaded.model.trace(batch, "pattern").pattern
        no_layers = torch.zeros(0, arch.n_heads, len(ids), len(ids))
        return torch.cat([no_layers, *by_layer]).numpy(force=True)

    @on_device
    def patch(
        self, rows: GivenRows, sites: Sequence[str] | None, budget: int | str
    ) -> pd.DataFrame:
        return patch_rows(self._loaded().model, rows, sites, budget)

    @on_device
    def graph(self, rows: GivenRows, settings: Mapping[str, object]) -> Found:
        loaded = self._loaded()
        return graph_of_rows(loaded.model, loaded.factors, rows, settings)

    @on_device
    def score(self, rows: GivenRows, edges: list[int]) -> Score:
        return score_on_rows(self._loaded().model, rows, edges)
