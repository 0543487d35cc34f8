"""Safetensors files, mapped so that only the parts that are read take memory."""

import json
from pathlib import Path

import numpy as np

from qkov.circuits.arrays import Array
from qkov.store.atomic import replacing
from qkov.store.stored import reading

DTYPES = {"F32": np.float32, "I64": np.int64}
LENGTH_BYTES = 8  # a file starts with its header's length


def save_tensors(path: Path, tensors: dict[str, Array]) -> None:
    from safetensors import SafetensorError
    from safetensors.torch import save_file

    on_cpu = {name: tensor.contiguous().cpu() for name, tensor in tensors.items()}
    with replacing(path) as partial:
        partial.touch()
        usual_mode = partial.stat().st_mode  # safetensors lets only the owner read what it writes
        try:
            save_file(on_cpu, partial)
        except SafetensorError as error:
            raise OSError(None, str(error)) from None
        partial.chmod(usual_mode)


def _mapped_arrays(path: Path) -> dict[str, Array]:
    file = np.asarray(np.memmap(path, mode="c"))  # a write changes a copy, and never the file
    header_end = LENGTH_BYTES + int.from_bytes(file[:LENGTH_BYTES].tobytes(), "little")
    header = json.loads(file[LENGTH_BYTES:header_end].tobytes())
    data = file[header_end:]
    arrays = {}
    for name, layout in header.items():
        start, end = layout["data_offsets"]
        arrays[name] = data[start:end].view(DTYPES[layout["dtype"]]).reshape(layout["shape"])
    return arrays


def load_tensors(path: Path, numpy: bool = False, device: str | None = None) -> dict[str, Array]:
    """torch's tensors, on its default device, or numpy's arrays, which the library would copy."""
    if numpy:
        with reading(path):
            return _mapped_arrays(path)
    import torch
    from safetensors.torch import load_file

    target = device or torch.get_default_device()
    with reading(path), torch.device("cpu"):
        mapped = load_file(path)
    return {name: tensor.to(target) for name, tensor in mapped.items()}
