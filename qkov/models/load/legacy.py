"""Loading an attention-only model in TransformerLens's older layout."""

from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformer_lens.config import TransformerBridgeConfig
from transformer_lens.model_bridge import TransformerBridge
from transformer_lens.utilities.tl_checkpoint_conversion import convert_tl_checkpoint

from qkov.circuits.architecture import Architecture, Layer
from qkov.circuits.mlp_files import MlpFiles
from qkov.circuits.vocabulary import Vocabulary
from qkov.models.load.checkpoint import read_checkpoint
from qkov.models.load.fold import USUAL_EPS, Attention, Linear, Norm, fold, fold_unembedding
from qkov.models.load.selfcheck import Reference, sample_ids
from qkov.models.load.tokenizer import fitted, legacy_vocabulary
from qkov.models.run.mlp import Mlps
from qkov.models.run.model import Model
from qkov.runtime.errors import QkovError
from qkov.store.stored import read_json

# Settings that would change the model, and that no tensor would give away.
FIXED = {
    "final_rms": (False,),
    "use_attn_scale": (True,),
    "attn_scale": (-1,),
    "scale_attn_by_inverse_layer_idx": (False,),
    "attention_dir": ("causal",),
    "use_local_attn": (False,),
    "attn_scores_soft_cap": (-1,),
    "output_logits_soft_cap": (-1,),
    "positional_embedding_type": ("standard", "shortformer"),
}


class Sizes(NamedTuple):
    """The model's sizes, under their names in config.json."""

    n_layers: int
    n_heads: int
    d_model: int
    d_head: int
    n_ctx: int
    d_vocab: int


class Settings(NamedTuple):
    """What config.json says of the model, once it has been checked."""

    sizes: Sizes
    norm: str | None  # LN, or LNPre, which has no gain or bias
    eps: float
    is_shortformer: bool


def _check_fixed(file: Path, config: dict[str, Any]) -> None:
    for key, allowed in FIXED.items():
        value = config.get(key)
        is_usual_scale = key == "attn_scale" and value == config["d_head"] ** 0.5
        if value not in (None, *allowed) and not is_usual_scale:
            raise QkovError(
                f"{file} has {key} = {value!r}, but in this layout qkov reads "
                f"only models with {' or '.join(map(repr, allowed))}."
            )


def _settings(file: Path) -> Settings:
    config = read_json(file)
    if wrong := [key for key in Sizes._fields if not isinstance(config.get(key), int)]:
        raise QkovError(f"{file} needs a whole number for {', '.join(wrong)}.")
    named_norm = str(config.get("normalization", config.get("normalization_type")))
    norm = None if named_norm.lower() in ("none", "") else named_norm
    if norm not in ("LN", "LNPre", None):
        raise QkovError(f"{file}: in this layout, norms must be LN, LNPre or null.")
    eps = config.get("ln_eps") or config.get("eps") or USUAL_EPS
    if not isinstance(eps, int | float) or eps < 0:
        raise QkovError(f"{file} needs a positive number for ln_eps.")
    _check_fixed(file, config)
    is_shortformer = bool(config.get("shortformer_pos"))
    is_shortformer |= config.get("positional_embedding_type") == "shortformer"
    return Settings(Sizes(*(config[key] for key in Sizes._fields)), norm, eps, is_shortformer)


def _belongs_to_norm(name: str) -> bool:
    return name.endswith((".w", ".b"))


def _shapes(settings: Settings) -> dict[str, tuple[int, ...]]:
    """The shape of every tensor that such a model has."""
    n_layers, n_heads, d_model, d_head, context, vocab = settings.sizes
    shapes: dict[str, tuple[int, ...]] = {
        "embed.W_E": (vocab, d_model),
        "pos_embed.W_pos": (context, d_model),
        "unembed.W_U": (d_model, vocab),
        "unembed.b_U": (vocab,),
        "ln_final.w": (d_model,),
        "ln_final.b": (d_model,),
    }
    for layer in range(n_layers):
        block = f"blocks.{layer}"
        for name in ("ln1.w", "ln1.b", "attn.b_O"):
            shapes[f"{block}.{name}"] = (d_model,)
        for part in "QKV":
            shapes[f"{block}.attn.W_{part}"] = (n_heads, d_model, d_head)
            shapes[f"{block}.attn.b_{part}"] = (n_heads, d_head)
        shapes[f"{block}.attn.W_O"] = (n_heads, d_head, d_model)
    if settings.norm:
        return shapes
    return {name: shape for name, shape in shapes.items() if not _belongs_to_norm(name)}


def _read_state(folder: Path, settings: Settings) -> dict[str, Tensor]:
    """The tensors in float32, with those filled in that a checkpoint may leave out."""
    stored, _ = read_checkpoint(folder)
    state = {name: tensor.float() for name, tensor in stored.items()}
    shapes = _shapes(settings)
    for name, shape in shapes.items():
        is_optional = name == "unembed.b_U" or (settings.norm == "LNPre" and _belongs_to_norm(name))
        if is_optional:
            is_gain = name.endswith(".w")
            state.setdefault(name, torch.ones(shape) if is_gain else torch.zeros(shape))
    for name in sorted({*shapes, *state}):
        stored_shape = tuple(state[name].shape) if name in state else None
        if stored_shape != shapes.get(name):
            raise QkovError(
                f"{folder}: the tensor {name} has shape {stored_shape}, but config.json implies "
                f"{shapes.get(name)}. Use weights and a config that belong together."
            )
    return state


def _boot(settings: Settings, state: dict[str, Tensor]) -> TransformerBridge:
    """The model as TransformerLens runs it, for the self-check."""
    if not settings.sizes.n_layers:  # it needs a layer, so it gets one that writes nothing
        settings = settings._replace(sizes=settings.sizes._replace(n_layers=1))
        state = {name: torch.zeros(shape) for name, shape in _shapes(settings).items()} | state
    bridge_config = TransformerBridgeConfig(
        **settings.sizes._asdict(),
        attn_only=True,
        normalization_type="LN" if settings.norm else None,
        eps=settings.eps,
        positional_embedding_type="shortformer" if settings.is_shortformer else "standard",
        architecture="TransformerLensNative",
    )
    bridge = TransformerBridge.boot_native(bridge_config, device="cpu")
    bridge.load_state_dict(convert_tl_checkpoint(state, bridge_config), strict=True)
    return bridge


def _run_published(bridge: TransformerBridge, ids: list[int], n_layers: int) -> Reference:
    logits, cache = bridge.run_with_cache(torch.tensor([ids]))
    names = [f"blocks.{layer}.hook_in" for layer in range(n_layers)] + ["ln_final.hook_in"]
    stream = [cache[name][0] for name in names]
    patterns = [cache[f"blocks.{layer}.attn.hook_pattern"][0] for layer in range(n_layers)]
    written = [after - before for before, after in pairwise(stream)]
    return Reference(ids, stream, patterns, written, logits[0])


def _norm(state: dict[str, Tensor], name: str) -> Norm:
    d_model = state["embed.W_E"].shape[1]
    gain = state.get(f"{name}.w", torch.ones(d_model))
    bias = state.get(f"{name}.b", torch.zeros(d_model))
    return Norm(gain, bias)


def _attention(state: dict[str, Tensor], block: str) -> Attention:
    def linear(part: str) -> Linear:
        return Linear(state[f"{block}.attn.W_{part}"], state[f"{block}.attn.b_{part}"])

    norm = _norm(state, f"{block}.ln1")
    return Attention(norm, query=linear("Q"), key=linear("K"), value=linear("V"), out=linear("O"))


def _architecture(
    folder: Path, settings: Settings, state: dict[str, Tensor], vocabulary: Vocabulary
) -> Architecture:
    sizes = settings.sizes
    return Architecture(
        source=read_json(folder / "source.json"),
        family="attention-only",
        n_heads=sizes.n_heads,
        d_model=sizes.d_model,
        d_head=sizes.d_head,
        context=sizes.n_ctx,
        vocab=vocabulary.size,
        bos=vocabulary.bos,
        weight_count=sum(tensor.numel() for tensor in state.values()),
        norm="layer" if settings.norm else "none",
        eps=settings.eps,
        positions="shortformer" if settings.is_shortformer else "learned",
        layers=[Layer(scale=sizes.d_head**-0.5, window=sizes.n_ctx)] * sizes.n_layers,
    )


def _positions(arch: Architecture, W_pos: Tensor, layers: list[Attention]) -> dict[str, Tensor]:
    if arch.positions == "learned":
        return {"W_pos": W_pos}
    if not layers:
        return {}
    # A shortformer's join after the norm's gain, so they meet W_Q and W_K before it is folded in.
    return {
        "Q_pos": W_pos @ torch.stack([layer.query.W for layer in layers]),
        "K_pos": W_pos @ torch.stack([layer.key.W for layer in layers]),
    }


def load_legacy(folder: Path) -> tuple[Model, Reference]:
    settings = _settings(folder / "config.json")
    state = _read_state(folder, settings)
    vocabulary = fitted(legacy_vocabulary(folder), settings.sizes.d_vocab, folder)
    arch = _architecture(folder, settings, state, vocabulary)

    layers = [_attention(state, f"blocks.{layer}") for layer in range(arch.n_layers)]
    positions = _positions(arch, state["pos_embed.W_pos"], layers)
    unembed = Linear(state["unembed.W_U"], state["unembed.b_U"])
    unembedding = fold_unembedding(arch, _norm(state, "ln_final"), unembed)
    weights = fold(arch, state["embed.W_E"], positions, layers, unembedding)

    bridge = _boot(settings, state)
    reference = _run_published(bridge, sample_ids(vocabulary, arch.context), arch.n_layers)
    return Model(weights, vocabulary, Mlps(arch, MlpFiles(folder))), reference
