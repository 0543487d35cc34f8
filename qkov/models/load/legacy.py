"""Loading an attention-only model in TransformerLens's older layout."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformer_lens.config import TransformerBridgeConfig
from transformer_lens.model_bridge import TransformerBridge
from transformer_lens.utilities.tl_checkpoint_conversion import convert_tl_checkpoint

from qkov.circuits.architecture import Architecture, Layer
from qkov.models.load.checkpoint import read_checkpoint
from qkov.models.load.fold import Attention, Linear, Norm, fold, fold_unembedding
from qkov.models.load.selfcheck import Reference, sample_ids
from qkov.models.load.tokenizer import fitted, legacy_vocabulary
from qkov.models.run.mlp import Mlps
from qkov.models.run.model import Model
from qkov.runtime.errors import QkovError
from qkov.store.stored import read_json

SIZES = ("n_layers", "n_heads", "d_model", "d_head", "n_ctx", "d_vocab")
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


def _norm_kind(config: dict[str, Any]) -> str | None:
    kind = config.get("normalization", config.get("normalization_type"))
    return None if str(kind).lower() in ("none", "") else str(kind)


def _eps(config: dict[str, Any]) -> Any:
    return config.get("ln_eps") or config.get("eps") or 1e-5


def _shapes(config: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    layers, heads, d_model, d_head, context, vocab = (config[key] for key in SIZES)
    shapes: dict[str, tuple[int, ...]] = {
        "embed.W_E": (vocab, d_model),
        "pos_embed.W_pos": (context, d_model),
        "unembed.W_U": (d_model, vocab),
        "unembed.b_U": (vocab,),
        "ln_final.w": (d_model,),
        "ln_final.b": (d_model,),
    }
    for block in (f"blocks.{layer}" for layer in range(layers)):
        shapes |= {f"{block}.{name}": (d_model,) for name in ("ln1.w", "ln1.b", "attn.b_O")}
        shapes |= {f"{block}.attn.W_{part}": (heads, d_model, d_head) for part in "QKV"}
        shapes |= {f"{block}.attn.b_{part}": (heads, d_head) for part in "QKV"}
        shapes[f"{block}.attn.W_O"] = (heads, d_head, d_model)
    return {k: v for k, v in shapes.items() if _norm_kind(config) or not k.endswith((".w", ".b"))}


def _read_state(folder: Path, config: dict[str, Any]) -> dict[str, Tensor]:
    if wrong := [key for key in SIZES if not isinstance(config.get(key), int)]:
        raise QkovError(f"{folder}/config.json needs a whole number for {', '.join(wrong)}.")
    if (kind := _norm_kind(config)) not in ("LN", "LNPre", None):
        raise QkovError(f"{folder}/config.json: in this layout, norms must be LN, LNPre or null.")
    if not isinstance(_eps(config), int | float) or _eps(config) < 0:
        raise QkovError(f"{folder}/config.json needs a positive number for ln_eps.")
    for key, allowed in FIXED.items():
        usual = key == "attn_scale" and config.get(key) == config["d_head"] ** 0.5
        if config.get(key) not in (None, *allowed) and not usual:
            raise QkovError(
                f"{folder}/config.json has {key} = {config[key]!r}, but in this layout qkov reads "
                f"only models with {' or '.join(map(repr, allowed))}."
            )
    state = {name: tensor.float() for name, tensor in read_checkpoint(folder)[0].items()}
    shapes = _shapes(config)
    for name, shape in shapes.items():
        if name == "unembed.b_U" or (kind == "LNPre" and name.endswith((".w", ".b"))):
            state.setdefault(name, torch.full(shape, float(name.endswith(".w"))))
    for name in sorted({*shapes, *state}):
        found = tuple(state[name].shape) if name in state else None
        if found != shapes.get(name):
            raise QkovError(
                f"{folder}: the tensor {name} has shape {found}, but config.json implies "
                f"{shapes.get(name)}. Use weights and a config that belong together."
            )
    return state


def _boot(config: dict[str, Any], state: dict[str, Tensor], positions: str) -> Any:
    if not config["n_layers"]:  # TransformerLens needs a layer, so it gets one that writes nothing
        config = config | {"n_layers": 1}
        state = {name: torch.zeros(shape) for name, shape in _shapes(config).items()} | state
    bridge_config = TransformerBridgeConfig(
        **{key: config[key] for key in SIZES},
        attn_only=True,
        normalization_type=_norm_kind(config) and "LN",
        eps=_eps(config),
        positional_embedding_type=positions,
        architecture="TransformerLensNative",
    )
    bridge = TransformerBridge.boot_native(bridge_config, device="cpu")
    bridge.load_state_dict(convert_tl_checkpoint(state, bridge_config), strict=True)
    return bridge


def _run_published(bridge: Any, ids: list[int], n_layers: int) -> Reference:
    logits, cache = bridge.run_with_cache(torch.tensor([ids]))
    names = [f"blocks.{layer}.hook_in" for layer in range(n_layers)] + ["ln_final.hook_in"]
    stream = [cache[name][0] for name in names]
    patterns = [cache[f"blocks.{layer}.attn.hook_pattern"][0] for layer in range(n_layers)]
    written = [after - before for before, after in pairwise(stream)]
    return Reference(ids, stream, patterns, written, logits[0])


def _norm(state: dict[str, Tensor], name: str) -> Norm:
    ones = torch.ones(state["embed.W_E"].shape[1])
    return Norm(state.get(f"{name}.w", ones), state.get(f"{name}.b", 0 * ones))


def _attention(state: dict[str, Tensor], block: str) -> Attention:
    query, key, value, out = (
        Linear(state[f"{block}.attn.W_{x}"], state[f"{block}.attn.b_{x}"]) for x in "QKVO"
    )
    return Attention(_norm(state, f"{block}.ln1"), query, key, value, out)


def load_legacy(folder: Path) -> tuple[Model, Reference]:
    config = read_json(folder / "config.json")
    state = _read_state(folder, config)
    vocabulary = fitted(legacy_vocabulary(folder, config), config["d_vocab"], folder)
    shortformer = bool(config.get("shortformer_pos"))
    shortformer |= config.get("positional_embedding_type") == "shortformer"
    arch = Architecture(
        source=read_json(folder / "source.json"),
        family="attention-only",
        n_heads=config["n_heads"],
        d_model=config["d_model"],
        d_head=config["d_head"],
        context=config["n_ctx"],
        vocab=vocabulary.size,
        bos=vocabulary.bos,
        weight_count=sum(tensor.numel() for tensor in state.values()),
        norm="layer" if _norm_kind(config) else "none",
        eps=_eps(config),
        positions="shortformer" if shortformer else "learned",
        layers=[Layer(config["d_head"] ** -0.5, config["n_ctx"])] * config["n_layers"],
    )
    layers = [_attention(state, f"blocks.{layer}") for layer in range(arch.n_layers)]
    positions = {"W_pos": state["pos_embed.W_pos"]}
    if shortformer:
        # Positions join after the norm's gain, so they meet W_Q and W_K before it is folded in.
        W_pos = positions.pop("W_pos")
        if layers:
            positions["Q_pos"] = W_pos @ torch.stack([layer.query.W for layer in layers])
            positions["K_pos"] = W_pos @ torch.stack([layer.key.W for layer in layers])
    unembed = Linear(state["unembed.W_U"], state["unembed.b_U"])
    unembedding = fold_unembedding(arch, _norm(state, "ln_final"), unembed)
    weights = fold(arch, state["embed.W_E"], positions, layers, unembedding)
    bridge = _boot(config, state, "shortformer" if shortformer else "standard")
    reference = _run_published(bridge, sample_ids(vocabulary, arch.context), arch.n_layers)
    return Model(weights, vocabulary, Mlps(arch, folder)), reference
