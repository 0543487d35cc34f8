"""The token embeddings that tables can be read through."""

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.models.run.model import Runner, normed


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
