"""The API's calls that need torch, which is imported only when one is made."""

from collections.abc import Callable, Mapping, Sequence
from typing import Concatenate, ParamSpec, TypeVar

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from qkov.analyses.graph.scoring import Score
from qkov.analyses.graph.work import Found
from qkov.api.changes import Changes
from qkov.api.graphing import graph_of_rows, score_on_rows
from qkov.api.loaded import Loaded
from qkov.api.opened import Opened
from qkov.api.patching import patch_rows
from qkov.api.rows import GivenRows
from qkov.measures.terms import TOP_RUNG
from qkov.runtime.device import on_device

P = ParamSpec("P")
R = TypeVar("R")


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
    def changed(
        self,
        change: object,
        work: Callable[Concatenate[Changes, P], R],
        *args: P.args,
        **named: P.kwargs,
    ) -> R:
        """`work` on the model with these changes."""
        return work(Changes(self._loaded(), change), *args, **named)

    @on_device
    def attention(self, ids: list[int], described: bool) -> NDArray[np.float32]:
        loaded = self._loaded()
        arch = loaded.model.arch
        batch = torch.tensor([ids])
        if described:
            heads = loaded.surrogate
            by_layer = [heads.patterns(layer, batch)[TOP_RUNG] for layer in range(arch.n_layers)]
        else:
            by_layer = loaded.model.trace(batch, "pattern").pattern
        no_layers = torch.zeros(0, arch.n_heads, len(ids), len(ids))
        return torch.cat([no_layers, *by_layer]).numpy(force=True)

    @on_device
    def patch(
        self, rows: GivenRows, sites: Sequence[str] | None, budget: int | str, columns: object
    ) -> pd.DataFrame:
        return patch_rows(self._loaded().model, rows, sites, budget, columns)

    @on_device
    def graph(self, rows: GivenRows, columns: object, settings: Mapping[str, object]) -> Found:
        loaded = self._loaded()
        return graph_of_rows(loaded.model, loaded.factors, rows, columns, settings)

    @on_device
    def score(self, rows: GivenRows, columns: object, edges: list[int]) -> Score:
        return score_on_rows(self._loaded().model, rows, columns, edges)
