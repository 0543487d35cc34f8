"""The largest entries in each row of a product too large to store."""

from jaxtyping import Float, Int
from torch import Tensor

from qkov.kernels import cpu, strips
from qkov.kernels.operands import checked_factors


def top_k(
    rows: Float[Tensor, "n d"],
    columns: Float[Tensor, "m d"],
    k: int,
) -> tuple[Float[Tensor, "n k"], Int[Tensor, "n k"]]:
    """The k largest entries in each row of rows @ columns.T, largest first, and their column ids.

    Ties go to the lower id. On the CPU a row's result is the same to the bit whatever the number
    of threads and whichever other rows are in the call.
    """
    rows, columns = checked_factors(rows, columns)
    if not 1 <= k <= len(columns):
        raise ValueError(f"k is {k}, but must be from 1 to the {len(columns)} columns.")
    if rows.is_cpu:
        return cpu.top_k(rows, columns, k)
    return strips.top_k(rows, columns, k)
