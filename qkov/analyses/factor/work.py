"""The token embeddings that tables are read through."""

from collections.abc import Iterator

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.factor.params import FactorParams
from qkov.analyses.factor.tables import VOCABULARY
from qkov.circuits.circuit import Tokens
from qkov.circuits.factors import Factors
from qkov.circuits.vocabulary import Vocabulary
from qkov.models.run.attention import each_head
from qkov.models.run.model import BATCH_TOKENS, Model
from qkov.models.run.norms import head_scale, output_scale
from qkov.runtime.errors import QkovError
from qkov.runtime.progress import progress
from qkov.store.table import Rows


def embedding(model: Model, kind: str) -> Float[Tensor, "vocab d_model"]:
    w = model.weights
    if kind in ("raw", "normed"):
        return w.W_E if kind == "raw" else model.norm(w.W_E)
    every_head = torch.einsum("hmd,hdn->mn", w.by_head(w.W_V[0]), w.W_O[0])

    def attended(e: Tensor) -> Tensor:
        written = model.read(e) @ every_head
        return e + (written / output_scale(w, 0, written) if model.arch.norm_after else written)

    rows = torch.empty_like(w.W_E)
    for e, room in zip(w.W_E.split(BATCH_TOKENS), rows.split(BATCH_TOKENS), strict=True):
        x = attended(e) if kind == "block0" else e
        room[:] = model.read(x + model.mlp(0, e if model.arch.layers[0].parallel else x))
    return rows


def token_scales(
    model: Model, site: str, by_layer: list[Tensor]
) -> Float[Tensor, "layer heads vocab"]:
    """What the norm on queries or keys divides each token's by, with biases left out."""
    w, scales = model.weights, []
    for layer, E in enumerate(progress(f"factor: {site} norms", by_layer, "layer")):
        expanded = (each_head(rows, w.reader(site)[layer]) for rows in E.split(BATCH_TOKENS))
        scales.append(torch.cat([head_scale(w, site, layer, x)[..., 0] for x in expanded], 1))
    return torch.stack(scales)


def factorise(model: Model, params: FactorParams) -> Factors:
    arch = model.arch
    by_layer = params.by_layer(arch.n_layers, arch.attention_only, arch.norm_before)
    if arch.positions == "rotary":
        reach = min(arch.context, *(layer.window for layer in arch.layers))
        if params.rotary_distance >= reach:
            raise QkovError(
                f"params.yaml: factor.rotary_distance is {params.rotary_distance}, but must be "
                f"from 0 to {reach - 1:,}, the farthest that this model looks back."
            )
    embeddings = {kind: Tokens(embedding(model, kind)) for kind in sorted({"normed", *by_layer})}
    read = [embeddings[kind].vectors for kind in by_layer]
    normed_sites = () if arch.qk_norm == "none" else ("query", "key")
    scales = {site: token_scales(model, site, read) for site in normed_sites}
    stored = params.model_dump()
    return Factors(model.weights, model.vocabulary, embeddings, scales, by_layer, stored)


def analyse(vocabulary: Vocabulary) -> Iterator[Rows]:
    yield VOCABULARY.rows({"token_id": range(vocabulary.size), "token": vocabulary.labels})
