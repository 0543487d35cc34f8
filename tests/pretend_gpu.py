"""A stand-in for a GPU. It computes on the CPU, and refuses what CUDA would refuse."""

from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


def on_host(tensor):
    return getattr(tensor, "on_host", False)


def tensors_in(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


class PretendGpu(TorchFunctionMode):
    """Every tensor counts as the GPU's, unless it was made or put on the CPU by name."""

    type = "cuda"

    def __enter__(self):
        plain = torch.from_numpy  # which passes through no mode

        def from_numpy(array):
            tensor = plain(array)
            tensor.on_host = True
            return tensor

        self.patched = patch.object(torch, "from_numpy", from_numpy)
        self.patched.start()
        return super().__enter__()

    def __exit__(self, *error):
        self.patched.stop()
        return super().__exit__(*error)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        if getattr(function, "__self__", None) is Tensor.is_cpu:
            return on_host(args[0])
        given = list(tensors_in([*args, *kwargs.values()]))
        places = {on_host(x) for x in given if x.ndim}
        to_host = name == "cpu" or kwargs.get("device") == "cpu"
        to_host |= name == "to" and any(isinstance(x, str) and x == "cpu" for x in args)
        is_indexed = name in ("__getitem__", "__setitem__") and not on_host(args[0])
        assert len(places) < 2 or is_indexed or name == "copy_", f"{name} mixes two devices"
        if name in ("numpy", "__array__"):
            assert on_host(args[0]) or kwargs.get("force"), "numpy cannot read a GPU's memory"
        stays = bool(given) and all(map(on_host, given))
        moves = name == "to" and any(isinstance(x, torch.device) for x in args)
        is_host = to_host or (stays and not moves)
        assert is_host or not kwargs.get("generator"), f"{name} has a generator of the CPU's"
        result = function(*args, **kwargs)
        if name in ("cpu", "to") and result is args[0]:
            result = result.view_as(result)
        for tensor in tensors_in([result]):
            tensor.on_host = is_host
        return result
