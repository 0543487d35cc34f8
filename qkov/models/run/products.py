"""Products with weights, which are never trained and may be stored in 16 bits."""

from typing import Protocol

import torch
from torch import Tensor

from qkov.circuits.arrays import times

STRIP_ENTRIES = 2**21  # widened to 32 bits at a time, which the processor's cache holds


def _widened_product(rows: Tensor, W: Tensor) -> Tensor:
    if W.dtype == rows.dtype or not W.is_cpu:
        product: Tensor = times(rows, W.to(rows.dtype))
        return product
    strip_width = max(1, STRIP_ENTRIES // len(W))
    strips = W.split(strip_width, dim=1)
    return torch.cat([times(rows, strip.float()) for strip in strips], dim=-1)


class _Context(Protocol):
    W: Tensor


class _Through(torch.autograd.Function):
    """Left to itself, autograd would keep a 32-bit copy of every matrix for the way back."""

    @staticmethod
    def forward(context: _Context, rows: Tensor, W: Tensor) -> Tensor:
        context.W = W
        return _widened_product(rows, W)

    @staticmethod
    def backward(context: _Context, slope: Tensor) -> tuple[Tensor, None]:
        return _widened_product(slope, context.W.T), None


def through(rows: Tensor, W: Tensor) -> Tensor:
    """rows @ W, with a gradient for the rows alone."""
    if not rows.requires_grad:
        return _widened_product(rows, W)
    product: Tensor = _Through.apply(rows, W)
    return product
