"""Where heavy work runs: a fact about the machine, so an environment variable, not a parameter."""

import os

import torch

from qkov.core.errors import QkovError


def choose_device() -> torch.device:
    """QKOV_DEVICE if it is set, else CUDA if it is present, else the CPU."""
    name = os.environ.get("QKOV_DEVICE", "").strip().lower() or "auto"
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if name != "cpu" and (kind != "cuda" or not (index or "0").isdigit()):
        raise QkovError(f"QKOV_DEVICE is {name!r}. Set it to auto, cpu, cuda or cuda:N.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise QkovError(f"QKOV_DEVICE is {name}, but torch finds no such GPU. Set it to cpu.")
    return torch.device(name)
