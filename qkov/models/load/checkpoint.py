"""Reading weight files without trusting them."""

import pickle
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from qkov.core.errors import QkovError

MASKS = ("mask", "IGNORE", "masked_bias")  # buffers, which may hold -inf


def _read(path: Path) -> dict[str, Tensor]:
    damaged = QkovError(f"{path} is truncated or damaged. Replace it at its source.")
    unsafe = QkovError(
        f"{path} holds more than weights, and loading it could run code, so it is refused. "
        "Save its tensors alone, as model.safetensors."
    )
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        tensors = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise (unsafe if "global" in str(error).lower() else damaged) from None
    except (SafetensorError, RuntimeError, EOFError, OSError, IndexError, KeyError):
        raise damaged from None
    if not isinstance(tensors, dict) or not all(isinstance(t, Tensor) for t in tensors.values()):
        raise unsafe
    return tensors


def checked_tensors(folder: Path) -> Iterator[tuple[str, Tensor]]:
    """Every weight in the folder, once its file is known to be whole, harmless and finite."""
    for path in sorted(folder.iterdir()):
        if path.suffix in (".safetensors", ".bin", ".pth"):
            for name, tensor in _read(path).items():
                if name.endswith(MASKS):
                    continue
                if not tensor.isfinite().all():
                    raise QkovError(f"{path}: {name} has NaN or infinity. Use another checkpoint.")
                yield name, tensor
