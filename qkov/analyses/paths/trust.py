"""Trust in every head's tables, gathered over the corpus."""

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.core.eigen import round_trip
from qkov.core.factors import Factors
from qkov.models.run.attention import norm_scale
from qkov.models.run.model import Trace, normed
from qkov.models.run.trust import attention_sums, correlation, push_sums


class Trust:
    def __init__(self, factors: Factors) -> None:
        self.factors, weights, arch = factors, factors.weights, factors.weights.arch
        self.grams = weights.W_O @ round_trip(weights.W_U, weights.W_U.T).float() @ weights.W_O.mT
        self.sums = torch.zeros(2, arch.n_layers, arch.n_heads, 3, dtype=torch.float64)

    def add(self, ids: list[int], trace: Trace) -> None:
        factors, weights, arch = self.factors, self.factors.weights, self.factors.weights.arch
        first = int(arch.bos is not None)
        scale = norm_scale(trace.residual[-1][first:], arch.norm, arch.eps)
        for layer, whole in enumerate(trace.pattern):
            pattern, E = whole[:, first:, first:], factors.E(layer)[ids[first:]]
            W_Q = factors.W_query[layer]
            self.sums[0, layer] += attention_sums(pattern, (E @ W_Q) @ (E @ weights.W_K[layer]).mT)
            x, W_V = normed(weights, trace.residual[layer][first:]), weights.W_V[layer]
            self.sums[1, layer] += push_sums(pattern / scale, x @ W_V, E @ W_V, self.grams[layer])

    def result(self) -> Float[Tensor, "2 heads"]:
        """For QK, then for OV."""
        return correlation(self.sums).flatten(1)
