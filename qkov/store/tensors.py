"""Safetensors files, mapped so that only the parts that are read take memory."""

import json
from pathlib import Path

import numpy as np

from qkov.circuits.arrays import Array
from qkov.store.atomic import replacing
from qkov.store.stored import damaged, reading

DTYPES = {
    "F64": np.float64,
    "F32": np.float32,
    "F16": np.float16,
    "BF16": np.int16,  # numpy has no such type, and only carries the bits
    "I64": np.int64,
    "BOOL": np.bool_,
}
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


class MappedFile:
    """It needs no torch to open, and stays readable after the file is deleted or replaced."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path):
            file = np.asarray(np.memmap(path, mode="c"))  # a write changes a copy, never the file
            header_end = LENGTH_BYTES + int.from_bytes(file[:LENGTH_BYTES].tobytes(), "little")
            self.layouts = json.loads(file[LENGTH_BYTES:header_end].tobytes())
            self.layouts.pop("__metadata__", None)
        self._data = file[header_end:]
        if any(layout["data_offsets"][1] > len(self._data) for layout in self.layouts.values()):
            raise damaged(path)

    def array(self, name: str) -> Array:
        layout = self.layouts[name]
        start, end = layout["data_offsets"]
        return self._data[start:end].view(DTYPES[layout["dtype"]]).reshape(layout["shape"])

    def tensor(self, name: str) -> Array:
        """On torch's default device."""
        import torch

        tensor = torch.as_tensor(self.array(name))
        return tensor.view(torch.bfloat16) if self.layouts[name]["dtype"] == "BF16" else tensor


def load_tensors(path: Path, numpy: bool = False) -> dict[str, Array]:
    """torch's tensors, on its default device, or numpy's arrays."""
    file = MappedFile(path)
    with reading(path):
        return {name: file.array(name) if numpy else file.tensor(name) for name in file.layouts}
