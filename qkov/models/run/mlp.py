"""MLPs. qkov reads nothing from them, so their matrices stay in the published files."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import gelu, relu, rms_norm, silu

from qkov.circuits.architecture import Architecture
from qkov.models.run.products import through
from qkov.runtime.errors import QkovError
from qkov.store.atomic import write_json
from qkov.store.stored import read_stored
from qkov.store.tensors import load_tensors, save_tensors

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": gelu,
    **dict.fromkeys(
        ("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), partial(gelu, approximate="tanh")
    ),
    "relu": relu,
    "silu": silu,
}


class Place(NamedTuple):
    """Where a tensor is among the published files."""

    file: str
    key: str
    transposed: bool = False


@cache
def _published(folder: Path, _source: str, device: torch.device) -> Any:
    """Importing transformers takes seconds, so only a model that needs it pays."""
    from transformers import AutoModelForCausalLM

    with torch.device("cpu"):
        model = AutoModelForCausalLM.from_pretrained(folder, local_files_only=True)
    return model.to(device, torch.float32).eval().requires_grad_(False)


@dataclass
class Mlps:
    """Parts are named like 3.W_in. A matrix is [outputs, inputs], and may be in 16 bits."""

    arch: Architecture
    files: Path  # the model as it was published
    tensors: dict[str, Tensor] = field(default_factory=dict)
    places: dict[str, Place] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._files = cache(lambda name: load_tensors(self.files / name, device="cpu"))
        self._read: dict[str, Tensor] = {}

    @classmethod
    def load(cls, folder: Path, arch: Architecture) -> "Mlps":
        files = folder.parent / "model"
        if arch.attention_only:
            return cls(arch, files)
        if not (folder / "mlps.safetensors").is_file():
            raise QkovError(f"{folder} has no MLPs to run. Run `dvc repro factor` again.")
        places = read_stored(folder / "mlps.json") if arch.format_version >= 3 else {}
        if places and read_stored(files / "source.json") != arch.source:
            raise QkovError(f"{files} holds another model than {folder}. Run `dvc repro factor`.")
        tensors = load_tensors(folder / "mlps.safetensors")
        return cls(arch, files, tensors, {name: Place(*x) for name, x in places.items()})

    def save(self, folder: Path) -> None:
        save_tensors(folder / "mlps.safetensors", self.tensors)
        write_json(folder / "mlps.json", self.places)

    def _part(self, name: str, device: torch.device) -> Tensor:
        if name in self.places and name not in self._read:
            file, key, transposed = self.places[name]
            matrix = self._files(file)[key].to(device)
            self._read[name] = matrix.T.contiguous() if transposed else matrix
        return self._read[name] if name in self._read else self.tensors[name]

    def __call__(self, layer: int, x: Tensor) -> Tensor:
        """`x` is normed if the model norms it, but without that norm's gain and bias."""
        about = self.arch.layers[layer]

        def part(name: str) -> Tensor:
            return self._part(f"{layer}.{name}", x.device)

        def linear(name: str, x: Tensor) -> Tensor:
            return through(x, part(f"W_{name}").T) + part(f"b_{name}")

        x = x * part("gain") + part("bias")
        if about.mlp == "module":
            published = _published(self.files.resolve(), repr(self.arch.source), x.device)
            result = published.get_submodule(about.activation)(x.reshape(1, -1, x.shape[-1]))
            output: Tensor = (result[0] if isinstance(result, tuple) else result).view_as(x)
        elif about.mlp == "gated":
            output = linear(
                "out", ACTIVATIONS[about.activation](linear("gate", x)) * linear("in", x)
            )
        else:
            output = linear("out", ACTIVATIONS[about.activation](linear("in", x)))
        if self.arch.norm_after:
            return rms_norm(output, [self.arch.d_model], part("gain_after"), self.arch.eps)
        return output
