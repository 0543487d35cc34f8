"""How well a head's token tables predict what it really does.

Each function gives three sums, (real . table, real . real, table . table). They add up over
sequences, and `correlation` turns the total into one number from -1 to 1.
"""

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.models.run.attention import causal_softmax

Sums = Float[Tensor, "*heads 3"]
SUM_NAMES = ("product", "real", "table")


def _dot(left: Tensor, right: Tensor) -> Float[Tensor, "*heads"]:
    return (left * right).sum((-2, -1))


def attention_sums(
    pattern: Float[Tensor, "*heads pos pos"], predicted: Float[Tensor, "*heads pos pos"]
) -> Sums:
    """Real attention against a predicted pattern, both less uniform attention.

    BOS is left out of both, and each query counts by the attention that it has left. Otherwise
    any table that favoured BOS, or none at all, would look good.
    """
    left_for_text = pattern.sum(-1, keepdim=True)
    uniform = causal_softmax(torch.zeros(pattern.shape[-2:]))
    real = pattern.addcmul(left_for_text, uniform, value=-1)
    table = (predicted - uniform).mul_(left_for_text)
    return torch.stack([_dot(real, table), _dot(real, real), _dot(table, table)], dim=-1)


def push_sums(
    pattern: Float[Tensor, "*heads pos pos"],
    values: Float[Tensor, "*heads pos d_head"],
    table_values: Float[Tensor, "*heads pos d_head"],
    gram: Float[Tensor, "head d_head d_head"],
) -> Sums:
    """Real pushes on every logit against the OV table's, both under the real attention.

    `gram` is (W_O W_U)(W_O W_U)^T, which stands in for the sum over the vocabulary. What a head
    writes for every source alike is left out.
    """
    real = pattern @ (values - values.mean(-2, keepdim=True))
    table = pattern @ (table_values - table_values.mean(-2, keepdim=True))
    real_on_logits = real @ gram
    table_on_logits = table @ gram
    sums = [_dot(real_on_logits, table), _dot(real_on_logits, real), _dot(table_on_logits, table)]
    return torch.stack(sums, dim=-1)


def correlation(sums: Sums) -> Float[Tensor, "*heads"]:
    product, real_square, table_square = sums.unbind(-1)
    return product / (real_square * table_square).sqrt()
