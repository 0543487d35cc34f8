"""The token embeddings that tables are read through."""

from collections.abc import Iterator

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.factor.params import FactorParams
from qkov.analyses.factor.tables import VOCABULARY
from qkov.core.circuit import Tokens
from qkov.core.errors import QkovError
from qkov.core.factors import Factors
from qkov.core.table import Rows
from qkov.models.run.attention import rotate
from qkov.models.run.model import BATCH_TOKENS, Model


def embedding(model: Model, kind: str) -> Float[Tensor, "vocab d_model"]:
    weights = model.weights
    if kind in ("raw", "normed"):
        return weights.W_E if kind == "raw" else model.norm(weights.W_E)
    every_head = torch.einsum("hmd,hdn->mn", weights.W_V[0], weights.W_O[0])

    def rewritten(e: Tensor) -> Tensor:
        attended = e + model.norm(e) @ every_head if kind == "block0" else e
        return model.norm(attended + model.mlp(0, e if model.arch.layers[0].parallel else attended))

    return torch.cat([rewritten(rows) for rows in weights.W_E.split(BATCH_TOKENS)])


def factorise(model: Model, params: FactorParams) -> Factors:
    weights, arch = model.weights, model.arch
    by_layer = params.by_layer(arch.n_layers, arch.attention_only)
    W_query = weights.W_Q * torch.tensor([layer.scale for layer in arch.layers]).view(-1, 1, 1, 1)
    if arch.positions == "rotary":
        reach = min(arch.context, *(layer.window for layer in arch.layers))
        if params.rotary_distance >= reach:
            raise QkovError(
                f"params.yaml: factor.rotary_distance is {params.rotary_distance}, but must be "
                f"from 0 to {reach - 1:,}, the farthest that this model looks back."
            )
        W_query = rotate(W_query, weights.positions["frequencies"] * params.rotary_distance)
    embeddings = {kind: Tokens(embedding(model, kind)) for kind in sorted({"normed", *by_layer})}
    return Factors(weights, model.vocabulary, embeddings, W_query, by_layer, params.model_dump())


def analyse(model: Model) -> Iterator[Rows]:
    yield VOCABULARY.rows({"token_id": range(model.arch.vocab), "token": model.vocabulary.labels})
