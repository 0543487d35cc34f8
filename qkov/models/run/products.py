"""Products with weights, which are never trained and may be stored in 16 bits."""

from typing import Any

import torch
from torch import Tensor

from qkov.circuits.arrays import times

STRIP_ENTRIES = 2**21  # widened at a time, which the processor's cache holds


def _widened_product(x: Tensor, W: Tensor) -> Any:
    if W.dtype == x.dtype or not W.is_cpu:
        return times(x, W.to(x.dtype))
    strips = W.split(max(1, STRIP_ENTRIES // len(W)), 1)
    return torch.cat([times(x, strip.float()) for strip in strips], -1)


class _Through(torch.autograd.Function):
    """Left to itself, autograd would keep a 32-bit copy of every matrix for the way back."""

    @staticmethod
    def forward(context: Any, x: Tensor, W: Tensor) -> Any:
        context.W = W
        return _widened_product(x, W)

    @staticmethod
    def backward(context: Any, slope: Tensor) -> Any:
        return _widened_product(slope, context.W.T), None


def through(x: Tensor, W: Tensor) -> Tensor:
    """x @ W, with a gradient for x alone."""
    result: Tensor = _Through.apply(x, W) if x.requires_grad else _widened_product(x, W)
    return result
