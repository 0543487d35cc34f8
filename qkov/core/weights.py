"""A model's processed weights, on disk and in memory."""

from dataclasses import asdict, dataclass, fields
from pathlib import Path

from jaxtyping import Float
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from qkov.core.architecture import FACTORS, Architecture
from qkov.core.atomic import replacing, write_json


def save_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    with replacing(path) as partial:
        partial.touch()
        usual = partial.stat().st_mode  # safetensors lets only the owner read what it writes
        try:
            save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, partial)
        except SafetensorError as error:
            raise OSError(None, str(error)) from None
        partial.chmod(usual)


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
    # Each kind of position has its own tensors.
    W_pos: Float[Tensor, "context d_model"] | None = None
    frequencies: Float[Tensor, " pairs"] | None = None
    Q_pos: Float[Tensor, "layer head context d_head"] | None = None
    K_pos: Float[Tensor, "layer head context d_head"] | None = None

    def save(self, folder: Path) -> None:
        named = {field.name: getattr(self, field.name) for field in fields(self)}
        tensors = {name: value for name, value in named.items() if isinstance(value, Tensor)}
        save_tensors(folder / "weights.safetensors", tensors)
        write_json(folder / "weights.json", asdict(self.arch))

    @classmethod
    def load(cls, folder: Path = FACTORS) -> "Weights":
        """The file is mapped, so only the tensors that are used take memory."""
        return cls(Architecture.load(folder), **load_file(folder / "weights.safetensors"))
