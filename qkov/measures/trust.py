"""How well a head's token tables predict what it really does.

Each function gives three sums, (real . table, real . real, table . table). They add up over
sequences, and `correlation` turns the total into one number from -1 to 1.
"""

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from qkov.measures.resting import Mask, mean_over, text_pairs

Sums = Float[Tensor, "*heads 3"]
SUM_NAMES = ("product", "real", "table")
HIDDEN_SCORE = -1e30  # finite, since a resting token's row has no counted pair at all


def _dot(left: Tensor, right: Tensor) -> Float[Tensor, "*heads"]:
    return (left * right).sum((-2, -1))


def attention_sums(
    pattern: Float[Tensor, "*heads pos pos"],
    scores: Float[Tensor, "*heads pos pos"],
    counted: Bool[Tensor, "*#heads pos pos"],
) -> Sums:
    """Real attention against the softmax of predicted scores, both less uniform attention.

    All three are over the `counted` pairs: those in the head's view, with no resting token. Each
    query counts by the attention that it has left. Otherwise any table that favoured resting
    tokens, or none at all, would look good.
    """
    on_text = pattern * counted
    left_for_text = on_text.sum(-1, keepdim=True)
    uniform = counted / counted.sum(-1, keepdim=True).clamp(min=1)
    predicted = scores.masked_fill(~counted, HIDDEN_SCORE).softmax(-1)
    real = on_text.addcmul_(left_for_text, uniform, value=-1)
    table = predicted.sub_(uniform).mul_(left_for_text)
    return torch.stack([_dot(real, table), _dot(real, real), _dot(table, table)], dim=-1)


def push_sums(
    pattern: Float[Tensor, "*heads pos pos"],
    values: Float[Tensor, "*heads pos d_head"],
    table_values: Float[Tensor, "*heads pos d_head"],
    gram: Float[Tensor, "head d_head d_head"],
    text: Mask,
) -> Sums:
    """Real pushes on every logit against the OV table's, both under the real attention.

    `gram` is (W_O W_U)(W_O W_U)^T, which stands in for the sum over the vocabulary. What a head
    writes for every source alike is left out, and so are resting tokens.
    """
    on_text = pattern * text_pairs(text)
    real = on_text @ (values - mean_over(text, values))
    table = on_text @ (table_values - mean_over(text, table_values))
    real_on_logits = real @ gram
    table_on_logits = table @ gram
    sums = [_dot(real_on_logits, table), _dot(real_on_logits, real), _dot(table_on_logits, table)]
    return torch.stack(sums, dim=-1)


def correlation(sums: Sums) -> Float[Tensor, "*heads"]:
    product, real_square, table_square = sums.unbind(-1)
    return product / (real_square * table_square).sqrt()
