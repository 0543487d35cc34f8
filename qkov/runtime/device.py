"""Where heavy work runs: a fact about the machine, so an environment variable, not a parameter."""

import os
import sys
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from qkov.runtime.errors import QkovError, is_out_of_gpu_memory
from qkov.runtime.settings import plain_settings

if TYPE_CHECKING:
    import torch

P = ParamSpec("P")
R = TypeVar("R")


def _requested_device() -> str:
    return os.environ.get("QKOV_DEVICE", "").strip().lower() or "auto"


def _give_up_gpu(problem: str) -> None:
    """An error if the user asked for the GPU, and otherwise a note."""
    requested = _requested_device()
    if requested != "auto":
        raise QkovError(f"QKOV_DEVICE is {requested}, but {problem}. Set it to auto or cpu.")
    print(f"Running on the CPU, because {problem}.", file=sys.stderr)


def _gpu_index(name: str) -> int:
    """Of auto, cuda or cuda:N."""
    if name == "auto":
        return 0
    kind, _, index = name.partition(":")
    if kind != "cuda" or (index and not index.isdigit()):
        raise QkovError(f"QKOV_DEVICE is {name!r}. Set it to auto, cpu, cuda or cuda:N.")
    return int(index or 0)


def choose_device() -> "torch.device":
    """QKOV_DEVICE if it is set, else CUDA if it works, else the CPU."""
    import torch

    name = _requested_device()
    cpu = torch.device("cpu")
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return cpu
    index = _gpu_index(name)
    if index >= torch.cuda.device_count():
        raise QkovError(f"QKOV_DEVICE is {name}, but torch finds no such GPU. Set it to cpu.")
    gpu = torch.device("cuda", index)
    try:  # torch lists a GPU even if it has no code for one so old
        torch.ones(1, device=gpu).add(1).item()
    except RuntimeError as error:
        _give_up_gpu(f"this build of torch cannot use the GPU ({str(error).splitlines()[0]})")
        return cpu
    return gpu


def on_device(work: Callable[P, R]) -> Callable[P, R]:
    """Every tensor that `work` loads or makes is on the chosen device, under plain settings.

    If the GPU's memory runs out, it starts again on the CPU. Random draws are always made on the
    CPU, so that a seed means the same on both.
    """

    @wraps(work)
    def run(*args: P.args, **named: P.kwargs) -> R:
        import torch

        with plain_settings():
            device = choose_device()
            if device.type != "cpu":
                try:
                    with device:
                        return work(*args, **named)
                except RuntimeError as error:
                    if not is_out_of_gpu_memory(error):
                        raise
                # Only here are the tensors free: in the block above, the traceback holds them.
                _give_up_gpu("the GPU has too little free memory")
                torch.cuda.empty_cache()
            return work(*args, **named)

    return run
