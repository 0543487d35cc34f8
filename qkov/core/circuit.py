"""Rows for a few sources, where expanding a head over the vocabulary would cost more.

Each row is first a direction in the residual stream, so that all the heads of a layer share one
pass over the embedding or the unembedding.
"""

from collections.abc import Sequence

from jaxtyping import Float
from torch import Tensor

from qkov.core.factors import Factors
from qkov.core.heads import Head


def read_direction(
    factors: Factors, head: Head, sources: Sequence[int]
) -> Float[Tensor, "n d_model"]:
    """Its product with E[dest] is QK[source, dest]."""
    keys = factors.E(head.layer)[list(sources)] @ factors.weights.W_K[head]
    return keys @ factors.W_query[head].T


def write_direction(
    factors: Factors, head: Head, sources: Sequence[int]
) -> Float[Tensor, "n d_model"]:
    """Its product with W_U[:, out] is OV[source, out]."""
    weights = factors.weights
    return factors.E(head.layer)[list(sources)] @ weights.W_V[head] @ weights.W_O[head]
