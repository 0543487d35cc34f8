"""From a model's files to a folder of factors, with the embeddings that tables are read through."""

from collections.abc import Iterator
from pathlib import Path

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.factor.params import FactorParams
from qkov.analyses.factor.schema import VOCABULARY
from qkov.circuits.circuit import Tokens
from qkov.circuits.factors import Factors
from qkov.circuits.vocabulary import Vocabulary
from qkov.models.load.checked import load_model
from qkov.models.run.attention import each_head
from qkov.models.run.model import BATCH_TOKENS, Model
from qkov.models.run.norms import centre, head_scale
from qkov.models.run.shapes import HeadInput
from qkov.runtime.device import on_device
from qkov.runtime.errors import QkovError
from qkov.runtime.progress import progress
from qkov.runtime.settings import plain_settings
from qkov.store.table import Rows


def embedding(model: Model, kind: str) -> Float[Tensor, "vocab d_model"]:
    """mlp0 is each token after the first MLP. In block0, the first heads also attend to it."""
    weights = model.weights
    if kind == "raw":
        return weights.W_E
    if kind == "normed":
        return model.norm(weights.W_E)
    summed_ov = torch.einsum("hmd,hdn->mn", weights.by_head(weights.W_V[0]), weights.W_O[0])
    vectors = torch.empty_like(weights.W_E)
    for start in range(0, len(vectors), BATCH_TOKENS):
        tokens = slice(start, start + BATCH_TOKENS)
        stream = weights.W_E[tokens]
        from_heads = torch.zeros_like(stream)
        if kind == "block0":
            from_heads = model.attention.norm_sum(0, model.norm_input(stream) @ summed_ov)
        vectors[tokens] = model.norm_input(model.add_residuals(0, stream, from_heads))
    return vectors


def token_scales(
    model: Model, site: HeadInput, by_layer: list[Tensor]
) -> Float[Tensor, "layer heads vocab"]:
    """What the norm on queries or keys divides each token's by, with biases left out."""
    weights = model.weights
    scales = []
    for layer, E in enumerate(progress(f"factor: {site} norms", by_layer, "layer")):
        W = weights.reader(site)[layer]
        by_batch = [
            head_scale(weights, site, layer, each_head(tokens, W)).squeeze(-1)
            for tokens in E.split(BATCH_TOKENS)
        ]
        scales.append(torch.cat(by_batch, dim=1))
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
    scales = {}
    if arch.qk_norm != "none":
        vectors_by_layer = [embeddings[kind].vectors for kind in by_layer]
        scales["query"] = token_scales(model, "query", vectors_by_layer)
        scales["key"] = token_scales(model, "key", vectors_by_layer)
    stored = params.model_dump()
    return Factors(model.weights, model.vocabulary, embeddings, scales, by_layer, stored)


def analyse(vocabulary: Vocabulary) -> Iterator[Rows]:
    yield VOCABULARY.rows({"token_id": range(vocabulary.size), "token": vocabulary.labels})


@on_device
def _store_embeddings(folder: Path, params: FactorParams, errors: dict[str, float]) -> None:
    factorise(Model.load(folder), params).save(folder, errors)


@plain_settings()
def store_factors(
    files: Path, folder: Path, params: FactorParams, logit_bias: Tensor | None = None
) -> None:
    """No parameter changes the model's own files, so stages that read only them do not rerun.

    `logit_bias` is one that those files have no place for.
    """
    model, errors = load_model(files)
    if logit_bias is not None:
        model.weights.b_U.add_(centre(logit_bias[: model.arch.vocab]))
    model.save(folder)
    del model  # read back, it takes memory only for the parts that the embeddings need
    _store_embeddings(folder, params, errors)
