"""Safetensors files, mapped so that only the parts that are read take memory."""

import json
from pathlib import Path

import numpy as np

from qkov.circuits.arrays import Array
from qkov.store.atomic import replacing
from qkov.store.stored import reading

KINDS = {"F32": np.float32, "I64": np.int64}


def save_tensors(path: Path, tensors: dict[str, Array]) -> None:
    from safetensors import SafetensorError
    from safetensors.torch import save_file

    with replacing(path) as partial:
        partial.touch()
        usual = partial.stat().st_mode  # safetensors lets only the owner read what it writes
        try:
            save_file(
                {name: tensor.contiguous().cpu() for name, tensor in tensors.items()}, partial
            )
        except SafetensorError as error:
            raise OSError(None, str(error)) from None
        partial.chmod(usual)


def _arrays(path: Path) -> dict[str, Array]:
    file = np.asarray(np.memmap(path, mode="c"))
    start = 8 + int.from_bytes(file[:8].tobytes(), "little")
    header, data = json.loads(file[8:start].tobytes()), file[start:]
    return {
        name: data[slice(*about["data_offsets"])]
        .view(KINDS[about["dtype"]])
        .reshape(about["shape"])
        for name, about in header.items()
    }


def load_tensors(path: Path, numpy: bool = False, device: str | None = None) -> dict[str, Array]:
    """torch's tensors, on its default device, or numpy's arrays, which the library would copy."""
    if numpy:
        with reading(path):
            return _arrays(path)
    import torch
    from safetensors.torch import load_file

    target = device or torch.get_default_device()
    with reading(path), torch.device("cpu"):
        mapped = load_file(path)
    return {name: tensor.to(target) for name, tensor in mapped.items()}
