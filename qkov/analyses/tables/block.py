"""The unit in which the tables are computed, written, and kept for a run that resumes."""

from typing import NamedTuple

from jaxtyping import Float, Int
from torch import Tensor


class Block(NamedTuple):
    """One head's top entries for some sources, the best first."""

    sources: Int[Tensor, " source"]
    qk: Float[Tensor, "source k"]
    dests: Int[Tensor, "source k"]
    ov: Float[Tensor, "source k"]
    outs: Int[Tensor, "source k"]
