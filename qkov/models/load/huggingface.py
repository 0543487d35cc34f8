"""Loading a model in the Hugging Face layout, a layer at a time."""

from collections.abc import Iterator
from pathlib import Path
from traceback import walk_tb

import torch
from torch import Tensor

from qkov.circuits.architecture import Architecture
from qkov.circuits.mlp_files import MlpFiles
from qkov.circuits.vocabulary import Vocabulary
from qkov.models.load import families
from qkov.models.load.families import UnknownLayout, find, need, read_linear, read_norm, setting
from qkov.models.load.fold import USUAL_EPS, Attention, fold, fold_unembedding
from qkov.models.load.published import Published
from qkov.models.load.selfcheck import Reference, refuse, sample_ids
from qkov.models.load.tokenizer import fitted, published_vocabulary
from qkov.models.run.mlp import Mlps
from qkov.models.run.model import Model
from qkov.runtime.errors import is_out_of_memory
from qkov.store.stored import read_json

MODEL_CODE = ("transformers.", "torch.nn.", "huggingface_hub.")  # the last checks configs


def _architecture(published: Published, vocabulary: Vocabulary) -> Architecture:
    config = published.config
    first_block = published.blocks[0]
    width = config.hidden_size
    with published.widened(need(published.body, "final norm")) as final_norm:
        # A norm that subtracts the mean cannot tell a constant stream from an empty one.
        on_ones = final_norm(torch.ones(width))
        on_zeros = final_norm(torch.zeros(width))
    norms = families.norms_of(first_block)
    d_head = families.head_size(config)
    query_norm = find(need(first_block, "attention"), "query norm")
    return Architecture(
        source=read_json(published.folder / "source.json"),
        family=config.model_type,
        n_heads=config.num_attention_heads,
        d_model=width,
        d_head=d_head,
        context=families.context_length(config),
        vocab=vocabulary.size,
        bos=vocabulary.bos,
        weight_count=sum(tensor.numel() for tensor in published.module.parameters()),
        norm="layer" if torch.allclose(on_ones, on_zeros, atol=1e-3) else "rms",
        eps=setting(final_norm, "eps", "variance_epsilon") or USUAL_EPS,
        positions="learned" if find(published.body, "positions") else "rotary",
        layers=[
            families.read_layer(published.module, config, block, layer)
            for layer, block in enumerate(published.blocks)
        ],
        norm_before=norms.before_attention is not None,
        norm_after=norms.after_attention is not None,
        qk_norm=families.norm_span(query_norm, d_head),
        score_cap=families.score_cap(config),
        logit_cap=setting(config, "final_logit_softcapping") or 0.0,
    )


def _positions(published: Published, arch: Architecture) -> dict[str, Tensor]:
    if arch.positions == "learned":
        W_pos = need(published.body, "positions").weight
        return {"W_pos": W_pos[-arch.context :].float()}  # OPT has unused rows at the start
    frequencies = [
        families.read_rotary(published.body, published.config, layer).frequencies
        for layer in range(arch.n_layers)
    ]
    return {"frequencies": torch.stack(frequencies)}


def _attention(published: Published, arch: Architecture, mlps: Mlps) -> Iterator[Attention]:
    """Each layer's attention weights in turn. Its MLP goes into `mlps` on the way."""
    for layer, block in enumerate(published.blocks):
        with published.widened(block):
            small_tensors, matrices = families.read_mlp(block, arch, layer)
            for name, tensor in families.unfused(small_tensors).items():
                mlps.tensors[f"{layer}.{name}"] = tensor.clone()
            attention = families.read_attention(block, published.config)
            if arch.positions == "rotary":
                rotary = families.read_rotary(published.body, published.config, layer)
                attention = families.stretched(attention, rotary)
            yield attention
        for name, (weight, transposed) in matrices.items():
            key = f"{layer}.{name}"
            place = published.places.get(weight)
            if place and not name.endswith(families.FUSED_MLP):  # it is read from the model's file
                mlps.files.places[key] = place._replace(transposed=transposed)
            else:
                matrix = (weight.T if transposed else weight).contiguous()
                mlps.tensors |= families.unfused({key: matrix})


def _read(published: Published, vocabulary: Vocabulary) -> Model:
    arch = _architecture(published, vocabulary)
    with (
        published.widened(need(published.body, "final norm")) as final_norm,
        published.widened(published.module.get_output_embeddings()) as unembed,
    ):
        norm = read_norm(final_norm, arch.d_model)
        unembedding = fold_unembedding(arch, norm, read_linear(unembed))
    with published.widened(published.module.get_input_embeddings()) as embed:
        W_E = embed(torch.arange(arch.vocab))
    mlps = Mlps(arch, MlpFiles(published.folder))
    layers = _attention(published, arch, mlps)
    weights = fold(arch, W_E, _positions(published, arch), layers, unembedding)
    return Model(weights, vocabulary, mlps)


def _is_the_model_s(error: Exception) -> bool:
    """Whether it arose in the published model's code, as for a part or a setting that it lacks.

    Any other error is qkov's own, and must not pass for a verdict on the model.
    """
    *_, (innermost, _) = walk_tb(error.__traceback__)
    return str(innermost.f_globals.get("__name__")).startswith(MODEL_CODE)


def load_huggingface(folder: Path) -> tuple[Model, Reference]:
    """qkov's model, and what the published one computes, for the self-check."""
    family = read_json(folder / "config.json")["model_type"]
    try:
        published = Published(folder)
        rows = published.module.get_input_embeddings().num_embeddings
        vocabulary = fitted(published_vocabulary(folder), rows, folder)
        reference = published.run(sample_ids(vocabulary, families.context_length(published.config)))
        return _read(published, vocabulary), reference
    except UnknownLayout as error:
        raise refuse(family, str(error)) from None
    except Exception as error:
        if is_out_of_memory(error) or isinstance(error, OSError) or not _is_the_model_s(error):
            raise
        problem = f"{type(error).__name__}: {' '.join(str(error).split()):.200}"
        raise refuse(family, f"its config or its parts cannot be read ({problem})") from None
