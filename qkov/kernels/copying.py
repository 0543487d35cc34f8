"""Measures of copying that look at an OV circuit's entries, not at its eigenvalues."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from qkov.kernels.selfrank import self_rank


def self_measures(
    values: Float[Tensor, "vocab d_head"],
    outputs: Float[Tensor, "vocab d_head"],
    tokens: Int[Tensor, " n"],
    k: int,
    device: torch.device | None = None,
) -> dict[str, float]:
    """What the circuit values @ outputs.T does to each token's own logit."""
    diagonal = torch.linalg.vecdot(values, outputs)
    rows = values[tokens]
    above = self_rank(rows, outputs, tokens, k, device)
    below = self_rank(-rows, outputs, tokens, k, device)
    return {
        "diagonal_sum": float(diagonal.double().sum()),
        "diagonal_positive": float((diagonal > 0).double().mean()),
        "top1_self": float((above == 0).double().mean()),
        "topk_self": float((above < k).double().mean()),
        "bottomk_self": float((below < k).double().mean()),
    }
