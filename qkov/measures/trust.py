"""How well a head's token tables predict what it really does.

Each function gives three sums, (real . table, real . real, table . table). They add up over
sequences, and `correlation` turns the total into one number from -1 to 1.
"""

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.models.run.attention import causal_softmax

Sums = Float[Tensor, "head 3"]


def _sums(real: Tensor, table: Tensor, metric: Tensor | None = None) -> Sums:
    left_real, left_table = (real, table) if metric is None else (real @ metric, table @ metric)
    pairs = (left_real, table), (left_real, real), (left_table, table)
    return torch.stack([(a * b).sum((-2, -1)) for a, b in pairs], dim=-1)


def attention_sums(
    pattern: Float[Tensor, "head pos pos"], predicted: Float[Tensor, "head pos pos"]
) -> Sums:
    """Real attention against a predicted pattern, both less uniform attention.

    BOS is left out of both, and each query counts by the attention that it has left. Otherwise
    any table that favoured BOS, or none at all, would look good.
    """
    mass = pattern.sum(-1, keepdim=True)
    uniform = causal_softmax(torch.zeros(pattern.shape[-2:]))
    return _sums(pattern - mass * uniform, mass * (predicted - uniform))


def push_sums(
    pattern: Float[Tensor, "head pos pos"],
    values: Float[Tensor, "head pos d_head"],
    table_values: Float[Tensor, "head pos d_head"],
    gram: Float[Tensor, "head d_head d_head"],
) -> Sums:
    """Real pushes on every logit against the OV table's, both under the real attention.

    `gram` is (W_O W_U)(W_O W_U)^T, which stands in for the sum over the vocabulary. What a head
    writes for every source alike is left out.
    """
    real, table = (pattern @ (v - v.mean(-2, keepdim=True)) for v in (values, table_values))
    return _sums(real, table, gram)


def correlation(sums: Float[Tensor, "*heads 3"]) -> Float[Tensor, "*heads"]:
    return sums[..., 0] / (sums[..., 1] * sums[..., 2]).sqrt()
