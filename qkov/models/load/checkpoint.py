"""Reading weight files without trusting them."""

import pickle
import zipfile
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from qkov.circuits.mlp_files import Place
from qkov.runtime.errors import QkovError, is_out_of_memory

MASKS = ("mask", "IGNORE", "masked_bias")  # buffers, which may hold -inf
ENDINGS = (".safetensors", ".bin", ".pth", ".pt")


def read_file(path: Path) -> dict[str, Tensor]:
    """A file's tensors, mapped where the format allows, so that they take no memory until used."""
    damaged = QkovError(f"{path} is truncated or damaged. Replace it at its source.")
    unsafe = QkovError(
        f"{path} holds more than weights, and loading it could run code, so it is refused. "
        "Save its tensors alone, as model.safetensors."
    )
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        can_map = zipfile.is_zipfile(path)  # torch's older format is no archive
        tensors = torch.load(path, map_location="cpu", weights_only=True, mmap=can_map)
    except pickle.UnpicklingError as error:
        names_code = "global" in str(error).lower()  # pickle's word for a class or a function
        raise (unsafe if names_code else damaged) from None
    except (SafetensorError, RuntimeError, EOFError, OSError, IndexError, KeyError) as error:
        if is_out_of_memory(error):
            raise
        raise damaged from None
    if not isinstance(tensors, dict):
        raise unsafe
    if not all(isinstance(value, Tensor) for value in tensors.values()):
        raise unsafe
    return tensors


def _check_finite(path: Path) -> None:
    for name, tensor in read_file(path).items():
        is_weight = tensor.is_floating_point() and tensor.numel() and not name.endswith(MASKS)
        if is_weight and not all(extreme.isfinite() for extreme in tensor.aminmax()):
            raise QkovError(f"{path}: {name} has NaN or infinity. Use another checkpoint.")


def read_checkpoint(folder: Path) -> tuple[dict[str, Tensor], dict[str, Place]]:
    """Every weight and its place, once its file is known to be whole, harmless and finite."""
    tensors = {}
    places = {}
    for path in sorted(path for path in folder.iterdir() if path.suffix in ENDINGS):
        _check_finite(path)
        for key, tensor in read_file(path).items():
            if not key.endswith(MASKS):
                # torch.compile adds the one prefix, and DataParallel the other.
                name = key.replace("_orig_mod.", "").removeprefix("module.")
                tensors[name] = tensor
                places[name] = Place(path.name, key)
    return tensors, places
