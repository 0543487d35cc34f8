"""The paper's ranking of destinations."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from qkov.kernels.topk import top_k


def weighted_top_k(
    rows: Float[Tensor, "n d"],
    columns: Float[Tensor, "m d"],
    weights: Float[Tensor, " m"],
    k: int,
) -> tuple[Float[Tensor, "n k"], Int[Tensor, "n k"]]:
    """The top k of rows @ columns.T, once each positive entry is multiplied by its column's weight.

    Weighting the columns gets the positive entries right, and keeps them first. A row with fewer
    than k of them takes its other places from the unweighted product.
    """
    scores, ids = top_k(rows, columns * weights.clamp(min=1e-10)[:, None], k)
    short = scores[:, -1] <= 0
    if short.any():
        plain_scores, plain_ids = top_k(rows[short], columns, k)
        positive = (scores[short] > 0) & (plain_scores > 0)
        ids[short] = torch.where(positive, ids[short], plain_ids)
        scores[short] = torch.where(positive, scores[short], plain_scores)
    return scores, ids
