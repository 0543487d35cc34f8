"""An attention-only model with its attention patterns and norm scales frozen, which is linear."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

Stream = Float[Tensor, "pos d_model"]
NODES, NODE_WEIGHTS = np.polynomial.legendre.leggauss(8)


@dataclass(frozen=True)
class Frozen:
    """The reading weights are centred, so a frozen LayerNorm is a division by its scale."""

    patterns: list[Float[Tensor, "head pos pos"]]
    scales: list[Float[Tensor, "pos 1"]]
    W_V: Float[Tensor, "layer head d_model d_head"]
    W_O: Float[Tensor, "layer head d_head d_model"]

    def write(self, layer: int, stream: Stream) -> Float[Tensor, "head pos d_model"]:
        """What each head of the layer writes, if the stream holds this."""
        values = (stream / self.scales[layer]) @ self.W_V[layer]
        return self.patterns[layer] @ values @ self.W_O[layer]

    def pull_back(self, layer: int, gradient: Stream) -> Float[Tensor, "head pos d_model"]:
        """The transpose of `write`: gradient . write(x)[h] is pull_back(gradient)[h] . x."""
        moved = self.patterns[layer].mT @ (gradient @ self.W_O[layer].mT)
        return moved @ self.W_V[layer].mT / self.scales[layer]

    def by_order(self, direct: list[Stream]) -> list[Stream]:
        """The final stream, split by how many heads each path goes through.

        `direct` is what the stream holds without any head, before each layer and at the end.
        """
        terms = [torch.zeros_like(direct[0]) for _ in direct]
        for layer in range(len(self.patterns)):
            terms[0] = direct[layer]
            for order in range(layer + 1, 0, -1):
                terms[order] = terms[order] + self.write(layer, terms[order - 1]).sum(0)
        return [direct[-1], *terms[1:]]


def mean_descent(
    before: Float[Tensor, "pos vocab"],
    step: Float[Tensor, "pos vocab"],
    targets: Int[Tensor, " pos"],
) -> Float[Tensor, "pos vocab"]:
    """Minus the loss's gradient, averaged along the line from `before` to `before + step`.

    Its product with any part of the step is that part's share of the fall in loss, and the shares
    add up to the whole fall (they are Aumann-Shapley values). One pass serves every head.
    """
    descent = torch.zeros_like(before)
    for node, weight in zip(NODES, NODE_WEIGHTS, strict=True):
        along = (node + 1) / 2  # Gauss-Legendre's nodes run from -1 to 1
        descent.sub_(before.add(step, alpha=along).softmax(-1), alpha=weight / 2)
    descent[torch.arange(len(targets)), targets] += 1
    return descent / len(targets)
