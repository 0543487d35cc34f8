"""The token embeddings that tables can be read through."""

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.errors import QkovError
from qkov.io.architecture import Architecture
from qkov.models.running import Runner, normed


def embedding_by_layer(choice: str, arch: Architecture) -> list[str]:
    """With auto, layers after the first read tokens as the first MLP rewrote them."""
    if choice in ("mlp0", "block0") and arch.attention_only:
        raise QkovError(
            f"params.yaml: factor.embedding is {choice}, but this model has no MLP. "
            "Use auto, normed or raw."
        )
    if choice != "auto":
        return [choice] * arch.n_layers
    return ["mlp0" if n and not arch.attention_only else "normed" for n in range(arch.n_layers)]


def embedding(runner: Runner, kind: str) -> Float[Tensor, "vocab d_model"]:
    weights, mlp = runner.weights, runner.first_mlp
    if kind == "raw":
        return weights.W_E
    if kind == "normed" or mlp is None:
        return normed(weights, weights.W_E)
    every_head = torch.einsum("hmd,hdn->mn", weights.W_V[0], weights.W_O[0])

    def rewritten(e: Tensor) -> Tensor:
        m = e + normed(weights, e) @ every_head if kind == "block0" else e
        return normed(weights, m + mlp(m))

    return torch.cat([rewritten(rows) for rows in weights.W_E.split(2048)])
