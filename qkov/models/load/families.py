"""Where each family of Hugging Face model keeps its parts, and how it arranges them.

Nothing here is trusted: a model is used only if the self-check finds that it was read rightly.
A part that is found by name is `Any`, since its class and attributes differ by family.
"""

from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module
from transformers import PreTrainedConfig

from qkov.circuits.architecture import Architecture, Layer, MlpKind
from qkov.models.load.fold import Attention, Linear, Norm
from qkov.models.run.mlp import ACTIVATIONS

FUSED_MLP = "gate_in"  # one matrix for both, with the gate's rows first
# The first name that is there wins.
NAMES = {
    "blocks": ("h", "layers", "decoder.layers"),
    "positions": ("wpe", "decoder.embed_positions"),
    "final norm": (
        "ln_f",
        "norm",
        "final_layer_norm",
        "final_layernorm",
        "decoder.final_layer_norm",
    ),
    # In a block.
    "attention": ("attn.attention", "attn", "self_attn", "attention", "self_attention"),
    "attention norm": ("ln_1", "input_layernorm", "ln_attn", "self_attn_layer_norm"),
    "MLP norm": ("ln_2", "ln_mlp", "post_attention_layernorm", "final_layer_norm"),
    # A block with a norm after its MLP has one after attention too, and names them otherwise.
    "norm after attention": ("post_attention_layernorm",),
    "norm before MLP": ("pre_feedforward_layernorm",),
    "norm after MLP": ("post_feedforward_layernorm",),
    "MLP": ("mlp", "block_sparse_moe", "feed_forward"),
    # In an attention layer.
    "all queries, then keys, then values": ("c_attn", "qkv_proj"),
    "each group's queries, key and value": ("query_key_value",),
    "query norm": ("q_norm", "q_layernorm"),
    "key norm": ("k_norm", "k_layernorm"),
    "attention output": ("c_proj", "o_proj", "dense", "out_proj"),
    # In an MLP.
    "in": ("c_fc", "dense_h_to_4h", "up_proj", "fc_in", "fc1"),
    "gate": ("gate_proj",),
    FUSED_MLP: ("gate_up_proj",),
    "out": ("c_proj", "dense_4h_to_h", "down_proj", "fc_out", "fc2"),
}
UNSCALED = ("gpt_neo",)  # its scores are not divided by the root of d_head
TURNS_NEIGHBOURS = ("gptj",)  # it rotates the pairs (2i, 2i + 1), not (i, i + pairs)
NEVER_CAPS = ("gemma3_text",)  # its config may give a cap on scores, which it does not apply
GPTJ_ROTARY_BASE = 10_000  # its config does not give it
FAR_ABOVE_EPS = 2**14  # the size of an input for which a norm's eps rounds away


class UnknownLayout(Exception):
    """The model has a part that qkov cannot find or read. The message says which."""


class Norms(NamedTuple):
    """A block's norm modules, with None for those that it lacks."""

    before_attention: Module | None
    before_mlp: Module | None
    after_attention: Module | None = None
    after_mlp: Module | None = None


class Rotary(NamedTuple):
    frequencies: Tensor
    stretch: float  # by which YaRN and LongRoPE lengthen each pair that they turn


def find(module: Module, part: str) -> Any:
    """A module's part, or None if it has no such part."""
    within = dict(module.named_modules())
    return next((within[name] for name in NAMES[part] if name in within), None)


def need(module: Module, part: str) -> Any:
    submodule = find(module, part)
    if submodule is None:
        raise UnknownLayout(f"qkov cannot find its {part}")
    return submodule


def setting(owner: object, *names: str) -> Any:
    """The first of these attributes that a config or a module has, and that is set."""
    for name in names:
        if value := getattr(owner, name, None):
            return value
    return None


def head_size(config: PreTrainedConfig) -> int:
    return int(setting(config, "head_dim") or config.hidden_size // config.num_attention_heads)


def norms_of(block: Module) -> Norms:
    if after_mlp := find(block, "norm after MLP"):
        return Norms(
            before_attention=find(block, "attention norm"),
            before_mlp=find(block, "norm before MLP"),
            after_attention=need(block, "norm after attention"),
            after_mlp=after_mlp,
        )
    before_attention = need(block, "attention norm")
    return Norms(before_attention, before_mlp=find(block, "MLP norm") or before_attention)


def _gain_count(norm: Module) -> int:
    return norm.get_parameter("weight").numel()


def norm_span(norm: Module | None, d_head: int) -> Literal["none", "head", "layer"]:
    if norm is None:
        return "none"
    if "RMS" not in type(norm).__name__:
        raise UnknownLayout("its queries and keys have a LayerNorm, and qkov reads only RMS ones")
    return "head" if _gain_count(norm) == d_head else "layer"


def score_cap(config: PreTrainedConfig) -> float:
    if config.model_type in NEVER_CAPS:
        return 0.0
    return float(setting(config, "attn_logit_softcapping") or 0)


def _is_transposed(linear: Module) -> bool:
    """Whether it keeps its matrix as [inputs, outputs], as GPT-2 does."""
    return type(linear).__name__ == "Conv1D"


def read_linear(module: Module) -> Linear:
    weight = module.get_parameter("weight")
    W = weight if _is_transposed(module) else weight.T
    b = torch.zeros(W.shape[1]) if module.bias is None else module.get_parameter("bias")
    return Linear(W, b)


def read_norm(module: Module | None, width: int) -> Norm:
    """A norm, read from what it does: families store gains in different ways, or have none."""
    if module is None:
        return Norm(torch.ones(width), torch.zeros(width))
    signs = torch.tensor([1.0, -1.0]).repeat(width // 2)  # of mean 0 and size 1, so already normed
    bias = module(0 * signs)
    gain = (module(FAR_ABOVE_EPS * signs) - bias) * signs
    return Norm(gain, bias)


def context_length(config: PreTrainedConfig) -> int:
    """LongRoPE turns every position of a longer text at other frequencies, so qkov stops there."""
    rope = setting(config, "rope_parameters") or {}
    if rope.get("rope_type") == "longrope":
        return int(rope["original_max_position_embeddings"])
    return int(config.max_position_embeddings)


def read_rotary(body: Module, config: PreTrainedConfig, layer: int) -> Rotary:
    """Gemma 3 has one set for each kind of layer, and SmolLM3 has layers that do not turn."""
    if config.model_type in TURNS_NEIGHBOURS:
        exponents = -torch.arange(0, config.rotary_dim, 2) / config.rotary_dim
        return Rotary(torch.pow(GPTJ_ROTARY_BASE, exponents), 1.0)
    names = ["inv_freq"]
    if kinds := setting(config, "layer_types"):
        names.append(f"{kinds[layer]}_inv_freq")
    turns_by_layer = setting(config, "no_rope_layers")  # despite the name, 1 where a layer turns
    turns: int = turns_by_layer[layer] if turns_by_layer else 1
    for path, frequencies in body.named_buffers():
        owner, _, name = path.rpartition(".")
        if name in names:
            scaling = name.replace("inv_freq", "attention_scaling")
            stretch = getattr(body.get_submodule(owner), scaling, 1.0) if turns else 1.0
            return Rotary(frequencies.float() * turns, stretch)
    raise UnknownLayout("its positions are neither learned nor rotary")


def _read_heads(module: Module, d_head: int) -> Linear:
    """A linear map whose outputs are heads side by side, as one map for each head."""
    W, b = read_linear(module)
    return Linear(W.unflatten(1, (-1, d_head)).transpose(0, 1), b.view(-1, d_head))


def _query_key_value(attention: Module, n_heads: int, d_head: int) -> list[Linear]:
    by_group = find(attention, "each group's queries, key and value")
    fused = by_group or find(attention, "all queries, then keys, then values")
    if fused is None:
        return [_read_heads(getattr(attention, f"{part}_proj"), d_head) for part in "qkv"]
    W, b = _read_heads(fused, d_head)
    n_groups = (len(W) - n_heads) // 2  # each has a key and a value
    places = torch.arange(len(W))
    if by_group:
        queries, keys, values = places.view(n_groups, -1).split([n_heads // n_groups, 1, 1], dim=1)
    else:
        queries, keys, values = places.split([n_heads, n_groups, n_groups])
    return [Linear(W[part.ravel()], b[part.ravel()]) for part in (queries, keys, values)]


def _in_halves(linear: Linear, n_turned: int, d_head: int) -> Linear:
    """The map with each rotated pair (2i, 2i + 1) moved to (i, i + pairs), where qkov turns it."""
    evens = range(0, n_turned, 2)
    odds = range(1, n_turned, 2)
    return linear.with_outputs([*evens, *odds, *range(n_turned, d_head)])


def _gain(norm: Module, like: Tensor) -> Tensor:
    """A norm's gain for each entry of `like`. Heads may share theirs."""
    gain = read_norm(norm, _gain_count(norm)).gain
    return gain.repeat(like.numel() // len(gain)).view_as(like)


def read_attention(block: Module, config: PreTrainedConfig) -> Attention:
    attention = need(block, "attention")
    n_heads = config.num_attention_heads
    d_head = head_size(config)
    query, key, value = _query_key_value(attention, n_heads, d_head)
    if config.model_type in TURNS_NEIGHBOURS:
        query = _in_halves(query, config.rotary_dim, d_head)
        key = _in_halves(key, config.rotary_dim, d_head)
    W_O, b_O = read_linear(need(attention, "attention output"))
    out = Linear(W_O.unflatten(0, (n_heads, d_head)), b_O)

    norms = norms_of(block)
    gains = {}
    if query_norm := find(attention, "query norm"):
        gains["Q"] = _gain(query_norm, query.b)
    if key_norm := find(attention, "key norm"):
        gains["K"] = _gain(key_norm, key.b)
    if norms.after_attention:
        gains["O"] = _gain(norms.after_attention, out.b)
    norm_before = read_norm(norms.before_attention, config.hidden_size)
    return Attention(norm_before, query, key, value, out, gains)


def stretched(attention: Attention, rotary: Rotary) -> Attention:
    """With the stretch moved into queries and keys: into their norms' gains, if they have any."""
    factors = torch.ones(attention.query.b.shape[-1])
    factors[: 2 * len(rotary.frequencies)] = rotary.stretch
    if "Q" in attention.gains:
        gains = {name: attention.gains[name] * factors for name in "QK"}
        return attention._replace(gains=attention.gains | gains)
    query, key = (Linear(W * factors, b * factors) for W, b in (attention.query, attention.key))
    return attention._replace(query=query, key=key)


def _window(config: PreTrainedConfig, layer: int) -> int:
    """A setting that the family does not declare, and so ignores, is ignored here too.

    The self-check's text is too short to show a window that should not be there.
    """
    declared = [name for name in ("sliding_window", "window_size") if hasattr(type(config), name)]
    kinds = setting(config, "layer_types", "attention_layers")
    may_be_local = not kinds or kinds[layer] in ("sliding_attention", "local")
    size = setting(config, *declared) if may_be_local else None
    return int(size or config.max_position_embeddings)


def _mlp_linears(block: Module) -> dict[str, Module]:
    mlp = find(block, "MLP") or block  # OPT's lie in the block itself
    linears = {part: find(mlp, part) for part in ("in", "gate", FUSED_MLP, "out")}
    return {part: linear for part, linear in linears.items() if linear}


def _mlp_kind(model: Module, config: PreTrainedConfig, block: Module) -> tuple[MlpKind, str]:
    """A `Layer`'s `mlp` and `activation`. An MLP with more than qkov knows stays a module."""
    mlp = find(block, "MLP")
    linears = _mlp_linears(block)
    activation = setting(
        config, "hidden_activation", "hidden_act", "activation_function", "activation"
    )
    known_weights = {weight for linear in linears.values() for weight in linear.parameters()}
    has_other_weights = mlp and set(mlp.parameters()) != known_weights
    if activation not in ACTIVATIONS or has_other_weights:
        paths = {module: path for path, module in model.named_modules()}
        return "module", paths[mlp]
    return ("gated" if {"gate", FUSED_MLP} & set(linears) else "plain"), activation


def read_layer(model: Module, config: PreTrainedConfig, block: Module, layer: int) -> Layer:
    norms = norms_of(block)
    kind, activation = _mlp_kind(model, config, block)
    usual_scale = 1.0 if config.model_type in UNSCALED else head_size(config) ** -0.5
    scale = float(getattr(need(block, "attention"), "scaling", usual_scale))
    shares_norm = norms.before_mlp is not None and norms.before_mlp is norms.before_attention
    parallel = shares_norm or bool(setting(config, "use_parallel_residual", "parallel_attn"))
    return Layer(scale, _window(config, layer), kind, activation, parallel)


def unfused(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """An MLP's tensors, with a fused matrix or bias cut into the gate's and the input's."""
    parts = {}
    for name, tensor in tensors.items():
        if name.endswith(FUSED_MLP):
            stem = name.removesuffix(FUSED_MLP)
            parts[f"{stem}gate"], parts[f"{stem}in"] = tensor.chunk(2)
        else:
            parts[name] = tensor
    return parts


def read_mlp(
    block: Module, arch: Architecture, layer: int
) -> tuple[dict[str, Tensor], dict[str, tuple[Tensor, bool]]]:
    """An MLP's vectors by name, and its matrices, each with whether it is transposed."""
    norms = norms_of(block)
    vectors = read_norm(norms.before_mlp, arch.d_model)._asdict()
    if norms.after_mlp:
        vectors["gain_after"] = read_norm(norms.after_mlp, arch.d_model).gain
    matrices: dict[str, tuple[Tensor, bool]] = {}
    if arch.layers[layer].mlp != "module":
        for part, linear in _mlp_linears(block).items():
            vectors[f"b_{part}"] = read_linear(linear).b
            matrices[f"W_{part}"] = (linear.get_parameter("weight"), _is_transposed(linear))
    return vectors, matrices
