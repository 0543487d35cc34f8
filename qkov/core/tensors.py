"""Safetensors files, mapped so that only the parts that are read take memory."""

import json
from pathlib import Path

import numpy as np

from qkov.core.atomic import replacing
from qkov.core.circuit import Array

KINDS = {"F32": np.float32, "I64": np.int64}


def save_tensors(path: Path, tensors: dict[str, Array]) -> None:
    from safetensors import SafetensorError
    from safetensors.torch import save_file

    with replacing(path) as partial:
        partial.touch()
        usual = partial.stat().st_mode  # safetensors lets only the owner read what it writes
        try:
            save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, partial)
        except SafetensorError as error:
            raise OSError(None, str(error)) from None
        partial.chmod(usual)


def load_tensors(path: Path, numpy: bool = False) -> dict[str, Array]:
    """torch's tensors, or numpy's arrays, which the library itself would copy whole."""
    if not numpy:
        from safetensors.torch import load_file

        return load_file(path)
    file = np.asarray(np.memmap(path, mode="c"))
    start = 8 + int.from_bytes(file[:8].tobytes(), "little")
    header, data = json.loads(file[8:start].tobytes()), file[start:]
    return {
        name: data[slice(*about["data_offsets"])]
        .view(KINDS[about["dtype"]])
        .reshape(about["shape"])
        for name, about in header.items()
    }
