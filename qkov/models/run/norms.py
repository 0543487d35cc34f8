"""Norms and caps. With its gain folded into a matrix, a norm is one scalar for each position."""

from jaxtyping import Float
from torch import Tensor

from qkov.circuits.weights import Weights
from qkov.models.run.shapes import HeadInput, PerHead

HEAD_AXIS = -3


def centre(rows: Float[Tensor, "*rows width"]) -> Float[Tensor, "*rows width"]:
    return rows - rows.mean(-1, keepdim=True)


def capped(values: Tensor, cap: float) -> Tensor:
    """Squeezed between -cap and cap, in the same order. 0 is no cap."""
    return cap * (values / cap).tanh() if cap else values


def rms(values: Tensor, eps: float, axes: int | tuple[int, int] = -1) -> Tensor:
    """The root mean square, which a norm divides by."""
    return (values.square().mean(axes, keepdim=True) + eps).sqrt()


def head_scale(
    weights: Weights, site: HeadInput, layer: int, vectors: PerHead
) -> Float[Tensor, "*batch heads pos 1"]:
    """What the norm on queries, or on keys, divides them by. It may span a whole layer's."""
    gain = weights.extras["Q_gain" if site == "query" else "K_gain"][layer, :, None]
    if len(gain) != vectors.shape[HEAD_AXIS]:  # keys that are repeated for each head of a group
        gain = weights.by_head(gain)
    axes = (HEAD_AXIS, -1) if weights.arch.qk_norm == "layer" else -1
    return rms(vectors / gain, weights.arch.eps, axes)


def output_scale(
    weights: Weights, layer: int, written: Float[Tensor, "*rows d_model"]
) -> Float[Tensor, "*rows 1"]:
    """What the norm after attention divides the heads' sum by."""
    return rms(written / weights.extras["O_gain"][layer], weights.arch.eps)
