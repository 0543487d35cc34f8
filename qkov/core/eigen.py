"""Eigenvalues of vocabulary-sized circuits, from small matrices."""

import torch
from jaxtyping import Complex, Float
from torch import Tensor


def round_trip(
    W_U: Float[Tensor, "d_model vocab"], E: Float[Tensor, "vocab d_model"]
) -> Float[Tensor, "d_model d_model"]:
    """W_U E: the only sum over the vocabulary, shared by every head. Blocks add up in float64."""
    total = torch.zeros(len(W_U), E.shape[1], dtype=torch.float64)
    for left, right in zip(W_U.split(4096, dim=1), E.split(4096), strict=True):
        total += left @ right
    return total


def ov_eigenvalues(
    trip: Float[Tensor, "d_model d_model"],
    W_V: Float[Tensor, "*heads d_model d_head"],
    W_O: Float[Tensor, "*heads d_head d_model"],
) -> Complex[Tensor, "*heads d_head"]:
    """Eigenvalues of E W_V W_O W_U less its structural zeros, largest first.

    AB and BA have the same non-zero eigenvalues, so W_O (W_U E) W_V stands in for the circuit.
    """
    values: Tensor = torch.linalg.eigvals(W_O.double() @ trip @ W_V.double())
    return values.gather(-1, values.abs().argsort(dim=-1, descending=True, stable=True))


def copy_score(values: Complex[Tensor, "*heads n"]) -> Float[Tensor, "*heads"]:
    """sum(l) / sum(|l|): 1 if all are positive, -1 if all are negative, NaN if all are zero."""
    return values.real.sum(-1) / values.abs().sum(-1)


def random_eigenvalues(
    trip: Float[Tensor, "d_model d_model"], d_head: int, count: int
) -> Complex[Tensor, "count d_head"]:
    """Of Gaussian heads between the model's own embeddings."""
    generator = torch.Generator().manual_seed(0)
    W_V, W_O = torch.randn(2, count, len(trip), d_head, generator=generator) / len(trip) ** 0.5
    return ov_eigenvalues(trip, W_V, W_O.mT)


def dense_gap(
    E: Float[Tensor, "tokens d_model"],
    W_V: Float[Tensor, "d_model d_head"],
    W_O: Float[Tensor, "d_head d_model"],
    W_U: Float[Tensor, "d_model tokens"],
) -> float:
    """How far the small matrix's eigenvalues are from the dense circuit's, beside the largest."""
    E, W_U = E.double(), W_U.double()
    zero = torch.zeros(1, dtype=torch.complex128)
    small = torch.cat([ov_eigenvalues(round_trip(W_U, E), W_V, W_O), zero])
    dense = torch.cat([torch.linalg.eigvals(E @ W_V.double() @ W_O.double() @ W_U), zero])
    distances = (small[:, None] - dense).abs()
    gap = max(distances.amin(0).max(), distances.amin(1).max())
    return float(gap / dense.abs().max().clamp(min=1e-300))
