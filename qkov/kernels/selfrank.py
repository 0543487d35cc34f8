"""Where one chosen entry ranks in each row of a product too large to store."""

from jaxtyping import Float, Int
from torch import Tensor

from qkov.kernels import cpu, strips
from qkov.kernels.operands import checked_factors, checked_ids


def self_rank(
    rows: Float[Tensor, "n d"],
    columns: Float[Tensor, "m d"],
    own: Int[Tensor, " n"],
    k: int,
) -> Int[Tensor, " n"]:
    """How many columns beat column own[i] in row i of rows @ columns.T, counting no further than k.

    A column wins with a larger score, or an equal score and a lower id, so a rank below k is the
    position of own[i] in `top_k`'s result on the same device. The cap is what makes this cheap:
    most rows reach it within a few hundred columns.
    """
    rows, columns = checked_factors(rows, columns)
    own = checked_ids(own, len(rows), len(columns))
    if k < 1:
        raise ValueError(f"k is {k}, but must be at least 1.")
    if rows.is_cpu:
        return cpu.self_rank(rows, columns, own, k)
    return strips.self_rank(rows, columns, own, k)
