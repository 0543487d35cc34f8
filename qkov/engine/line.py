"""Means along the straight line from one run to another, as in integrated gradients."""

from collections.abc import Callable

import torch
from torch import Tensor

FINE_STEPS = 32  # where a step runs no layer


def midpoints(count: int) -> list[float]:
    """Shares of the way along a line: the middles of so many equal stretches."""
    return [(step + 0.5) / count for step in range(count)]


def mean_gradient(function: Callable[[Tensor], Tensor], start: Tensor, end: Tensor) -> Tensor:
    """The gradient whose product with `end - start` is the change in a batched function."""
    line = torch.stack([start.lerp(end, share) for share in midpoints(FINE_STEPS)])
    with torch.enable_grad():
        (gradients,) = torch.autograd.grad(function(line.requires_grad_()).sum(), line)
    return gradients.mean(0)
