"""Whether two top-k results are the same, given that each sums in its own order."""

import torch
from torch import Tensor


def same_top_k(
    rows: Tensor, columns: Tensor, ours: tuple[Tensor, Tensor], peer_ids: Tensor
) -> bool:
    """Our scores are those of our ids and of the peer's. The ids may differ in a near tie."""
    scores, ids = ours
    longest_column = columns[ids].norm(dim=2).amax(dim=1, keepdim=True)
    rounding = 1e-5 * rows.norm(dim=1, keepdim=True) * longest_column

    def matches(chosen: Tensor) -> bool:
        exact = torch.einsum("nd,nkd->nk", rows.double(), columns[chosen].double())
        return bool(((scores - exact).abs() <= rounding).all())

    return matches(ids) and matches(peer_ids)
