"""The API's calls that need torch, which is imported only when one is made."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from qkov.circuits.architecture import FACTORS
from qkov.circuits.factors import Factors
from qkov.measures.described import Described
from qkov.measures.description import DESCRIPTION, load_description, required
from qkov.measures.terms import TOP_RUNG
from qkov.models.run.model import Model
from qkov.notebook.patching import patch_rows
from qkov.runtime.device import on_device


class Loaded:
    """A project's tensors on one device."""

    def __init__(self, project: Path) -> None:
        self.project = project
        self.model = Model.load(project / FACTORS)

    @cached_property
    def described(self) -> Described:
        description = required(load_description(self.project / DESCRIPTION), "described=True")
        return Described(self.model, Factors.load(self.project / FACTORS), description)


class Runner:
    """The model is loaded by the first call, and stays loaded."""

    def __init__(self, project: Path) -> None:
        self.project = project
        self.by_device: dict[torch.device, Loaded] = {}

    def _loaded(self) -> Loaded:
        """A call that does not fit on the GPU starts again on the CPU, and needs a copy there."""
        device = torch.get_default_device()
        if device not in self.by_device:
            self.by_device[device] = Loaded(self.project)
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
        self, rows: Iterable[object], sites: Sequence[str] | None, budget: int | str
    ) -> pd.DataFrame:
        return patch_rows(self._loaded().model, rows, sites, budget)
