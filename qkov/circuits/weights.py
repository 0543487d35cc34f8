"""A model's processed weights, on disk and in memory."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from qkov.circuits.architecture import FACTORS, Architecture
from qkov.circuits.components import Head
from qkov.store import migration
from qkov.store.atomic import write_json
from qkov.store.tensors import load_tensors, save_tensors

if TYPE_CHECKING:
    from jaxtyping import Float
    from torch import Tensor

MATRICES = ("W_E", "W_U", "b_U", "W_Q", "W_K", "W_V", "W_O", "b_Q", "b_K", "b_O")
READERS = ("W_Q", "W_K", "W_V")
# These are stored transposed, so that a layer's heads are one matrix without being copied,
# and a token's output vector is in one piece.
TRANSPOSED = (*READERS, "W_U")


def repeat_groups(grouped: Tensor, n_heads: int) -> Tensor:
    """[..., group, rows, columns] as [..., head, rows, columns]: each group's, for its heads."""
    repeats = n_heads // grouped.shape[-3]
    return grouped if repeats == 1 else grouped.repeat_interleave(repeats, dim=-3)


@dataclass(frozen=True)
class Weights:
    """Norms' gains are folded in, and value biases moved to b_O.

    Neighbouring heads may form a group, which shares its keys and values. `extras` has whichever
    of these the architecture needs:

    b_V              [layer, head, d_head]: what was moved, which a plain hook sees in an output
    W_pos            [context, d_model], added to the stream
    frequencies      [layer, pairs], by which rotary queries and keys turn at each step
    Q_pos, K_pos     [layer, head, context, d_head], which a shortformer adds to each
    Q_gain, K_gain   [layer, head or group, d_head], of the norms on queries and keys
    O_gain           [layer, d_model], of the norm after attention
    U_mean           [d_model + 1]: what centring took from W_U and b_U, which a cap still sees
    """

    arch: Architecture
    W_E: Float[Tensor, "vocab d_model"]
    W_U: Float[Tensor, "d_model vocab"]
    b_U: Float[Tensor, " vocab"]
    W_Q: Float[Tensor, "layer head d_model d_head"]
    W_K: Float[Tensor, "layer group d_model d_head"]
    W_V: Float[Tensor, "layer group d_model d_head"]
    W_O: Float[Tensor, "layer head d_head d_model"]
    b_Q: Float[Tensor, "layer head d_head"]
    b_K: Float[Tensor, "layer group d_head"]
    b_O: Float[Tensor, "layer d_model"]
    extras: dict[str, Tensor]

    def group(self, head: Head) -> tuple[int, int]:
        """Where a head's keys and values are."""
        heads_per_group = self.arch.n_heads // self.W_K.shape[1]
        return head.layer, head.head // heads_per_group

    def by_head(self, grouped: Tensor) -> Tensor:
        """`repeat_groups`, for this model's heads."""
        return repeat_groups(grouped, self.arch.n_heads)

    def reader(self, site: str) -> Tensor:
        """The matrices that give every layer's "query", "key" or "value"."""
        return {"query": self.W_Q, "key": self.W_K, "value": self.W_V}[site]

    def save(self, folder: Path) -> None:
        tensors = {name: getattr(self, name) for name in MATRICES}
        for name in TRANSPOSED:
            tensors[f"{name}.T"] = tensors.pop(name).mT
        save_tensors(folder / "weights.safetensors", tensors | self.extras)
        write_json(folder / "weights.json", asdict(self.arch))

    @classmethod
    def load(cls, folder: Path = FACTORS, numpy: bool = False) -> Weights:
        arch = Architecture.load(folder)
        tensors = migration.weights(load_tensors(folder / "weights.safetensors", numpy))
        for name in TRANSPOSED:
            tensors[name] = tensors.pop(f"{name}.T").mT
        matrices = {name: tensors.pop(name) for name in MATRICES}
        return cls(arch, extras=tensors, **matrices)
