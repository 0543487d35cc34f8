"""A model's processed weights, on disk and in memory."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from qkov.core.architecture import FACTORS, Architecture
from qkov.core.atomic import write_json
from qkov.core.tensors import load_tensors, save_tensors

if TYPE_CHECKING:
    from jaxtyping import Float
    from torch import Tensor

POSITION_TENSORS = {
    "learned": ("W_pos",),  # [context, d_model], added to the stream
    "rotary": ("frequencies",),  # [pairs], by which queries and keys turn at each step
    "shortformer": ("Q_pos", "K_pos"),  # [layer, head, context, d_head], added to each
}


@dataclass(frozen=True)
class Weights:
    """Norms folded in, value biases moved to b_O, and a key and value matrix for every head."""

    arch: Architecture
    W_E: Float[Tensor, "vocab d_model"]
    W_U: Float[Tensor, "d_model vocab"]
    b_U: Float[Tensor, " vocab"]
    W_Q: Float[Tensor, "layer head d_model d_head"]
    W_K: Float[Tensor, "layer head d_model d_head"]
    W_V: Float[Tensor, "layer head d_model d_head"]
    W_O: Float[Tensor, "layer head d_head d_model"]
    b_Q: Float[Tensor, "layer head d_head"]
    b_K: Float[Tensor, "layer head d_head"]
    b_O: Float[Tensor, "layer d_model"]
    positions: dict[str, Tensor]  # the POSITION_TENSORS of its architecture

    def save(self, folder: Path) -> None:
        tensors = {k: v for k, v in vars(self).items() if k.startswith(("W_", "b_"))}
        save_tensors(folder / "weights.safetensors", tensors | self.positions)
        write_json(folder / "weights.json", asdict(self.arch))

    @classmethod
    def load(cls, folder: Path = FACTORS, numpy: bool = False) -> Weights:
        arch = Architecture.load(folder)
        tensors = load_tensors(folder / "weights.safetensors", numpy)
        names = [name for name in POSITION_TENSORS[arch.positions] if name in tensors]
        return cls(arch, positions={name: tensors.pop(name) for name in names}, **tensors)
