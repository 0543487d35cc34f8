"""What every component puts out on average, resting tokens aside. A part is ablated to this."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from qkov.circuits.components import Component, Neuron
from qkov.measures.corpus import MEANS
from qkov.measures.resting import is_text, with_mean
from qkov.models.run.changes import Edit, locate
from qkov.models.run.hooks import Site, Trace
from qkov.models.run.model import Model
from qkov.store.tensors import load_tensors, save_tensors

OUTPUT_SITES: tuple[Site, ...] = ("stream", "output", "neurons", "mlp")


def outputs_of(model: Model, trace: Trace) -> dict[tuple[Site, int], Tensor]:
    """By the site and layer that `locate` gives. The trace must have OUTPUT_SITES."""
    mlp_layers = [mlp.layer for mlp in model.arch.mlps()]
    layers: dict[Site, Iterable[int]] = {
        "stream": range(min(1, model.arch.n_layers)),
        "output": range(model.arch.n_layers),
        "neurons": filter(model.mlps.n_neurons, mlp_layers),
        "mlp": mlp_layers,
    }
    return {
        (site, layer): trace.at(site)[place]
        for site in OUTPUT_SITES
        for place, layer in enumerate(layers[site])
    }


@dataclass(frozen=True)
class MeanOutputs:
    tensors: dict[str, Tensor]  # by names like mlp.3, each with one position

    @classmethod
    def load(cls, path: Path = MEANS) -> "MeanOutputs":
        return cls(load_tensors(path))

    def save(self, path: Path = MEANS) -> None:
        save_tensors(path, self.tensors)

    def at(self, site: Site, layer: int) -> Tensor:
        return self.tensors[f"{site}.{layer}"]

    def ablation(self, model: Model, component: Component, start: int = 0) -> Edit:
        """For a run of a text's positions from `start` on."""
        spot = locate(model, component)
        if isinstance(component, Neuron):  # as a part of width 1
            spot = spot._replace(part=(..., slice(component.neuron, component.neuron + 1)))
        mean = self.at(spot.site, spot.layer)[spot.part]
        return Edit(spot, partial(with_mean, model.arch.first - start, mean))


class OutputSums:
    """Over batches of windows."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.count = 0
        self.sums: dict[str, Tensor] = defaultdict(lambda: torch.zeros(()))

    def add(self, trace: Trace) -> None:
        text = is_text(trace)
        self.count += int(text.sum())
        for (site, layer), values in outputs_of(self.model, trace).items():
            total = torch.einsum("wp,w...pd->...d", text.float(), values)
            self.sums[f"{site}.{layer}"] = self.sums[f"{site}.{layer}"] + total

    def means(self) -> MeanOutputs:
        count = max(1, self.count)
        return MeanOutputs({name: (sums / count).unsqueeze(-2) for name, sums in self.sums.items()})
