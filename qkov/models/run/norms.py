"""Norms and caps. With its gain folded into a matrix, a norm is one scalar for each position."""

from jaxtyping import Float
from torch import Tensor

from qkov.circuits.weights import Weights


def centre(x: Float[Tensor, "*rows width"]) -> Float[Tensor, "*rows width"]:
    return x - x.mean(-1, keepdim=True)


def capped(x: Tensor, cap: float) -> Tensor:
    """Squeezed between -cap and cap, in the same order. 0 is no cap."""
    return cap * (x / cap).tanh() if cap else x


def head_scale(
    w: Weights, site: str, layer: int, x: Float[Tensor, "*batch head pos d_head"]
) -> Float[Tensor, "*batch heads pos 1"]:
    """What the norm on queries, or on keys, divides them by. It may span a whole layer's."""
    gain = w.extras["Q_gain" if site == "query" else "K_gain"][layer, :, None]
    gain = gain if len(gain) == x.shape[-3] else w.by_head(gain)
    over = (-3, -1) if w.arch.qk_norm == "layer" else -1
    return ((x / gain).square().mean(over, keepdim=True) + w.arch.eps).sqrt()


def output_scale(
    w: Weights, layer: int, written: Float[Tensor, "*rows d_model"]
) -> Float[Tensor, "*rows 1"]:
    """What the norm after attention divides the heads' sum by."""
    return ((written / w.extras["O_gain"][layer]).square().mean(-1, True) + w.arch.eps).sqrt()
