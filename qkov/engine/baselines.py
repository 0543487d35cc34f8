"""What takes a part's place: its mean on some text, or its value in another run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Bool
from torch import Tensor

from qkov.circuits.components import Component
from qkov.engine.edits import Edit, Value, locate
from qkov.engine.run import ModelRun
from qkov.runtime.errors import QkovError
from qkov.store.tensors import load_tensors, save_tensors


def taken_from(other: ModelRun, component: Component) -> Edit:
    """Activation patching: the component's value in another run of the same positions."""
    site, layer, part = spot = locate(other.model, component)
    return Edit(spot, lambda _: other.recording.values(site)[site, layer][part])


@dataclass
class Means:
    """The mean value at some sites of every layer, over the text that has been added."""

    sums: dict[str, Tensor] = field(default_factory=dict)  # by names like mlp.3, with one position
    count: int = 0

    @classmethod
    def load(cls, path: Path) -> "Means":
        return cls(load_tensors(path), count=1)

    def save(self, path: Path) -> None:
        save_tensors(path, {name: sums / max(1, self.count) for name, sums in self.sums.items()})

    def add(
        self, values: Mapping[tuple[Any, int], Tensor], counted: Bool[Tensor, "row pos"]
    ) -> None:
        """`values` are by site and layer. Callers leave attention sinks uncounted, as outliers."""
        self.count += int(counted.sum())
        for (site, layer), value in values.items():
            total = torch.einsum("rp,r...pd->...d", counted.float(), value).unsqueeze(-2)
            self.sums[f"{site}.{layer}"] = self.sums.get(f"{site}.{layer}", 0) + total

    def at(self, site: str, layer: int) -> Value:
        if f"{site}.{layer}" not in self.sums:
            raise QkovError("The stored means lack that part's. Run `dvc repro corpus`.")
        return self.sums[f"{site}.{layer}"] / max(1, self.count)

    def ablation(self, run: ModelRun, component: Component) -> Edit:
        """Mean ablation. BOS is spared: a part is the same there in every text, so is its mean."""
        spot = locate(run.model, component)
        mean = self.at(spot.site, spot.layer)[spot.part]
        return Edit(spot, lambda _: mean).only_where(run.is_word)
