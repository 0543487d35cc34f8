"""Where each family of Hugging Face model keeps its parts, and how it arranges them.

Nothing here is trusted: a model is used only if the self-check finds that it was read rightly.
"""

from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from qkov.circuits.architecture import Architecture, Layer
from qkov.models.load.fold import Attention, Linear, Norm
from qkov.models.run.mlp import ACTIVATIONS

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
    "out": ("c_proj", "dense_4h_to_h", "down_proj", "fc_out", "fc2"),
}
UNSCALED = ("gpt_neo",)  # its scores are not divided by the root of d_head
TURNS_NEIGHBOURS = ("gptj",)  # it rotates the pairs (2i, 2i + 1), not (i, i + pairs)
NEVER_CAPS = ("gemma3_text",)  # its config may give a cap on scores, which it does not apply


class Norms(NamedTuple):
    """A block's norm modules, with None for those that it lacks."""

    before_attention: Any
    before_mlp: Any
    after_attention: Any = None
    after_mlp: Any = None


def find(module: Any, part: str) -> Any:
    """None if the module has no such part."""
    within = dict(module.named_modules())
    return next((within[name] for name in NAMES[part] if name in within), None)


def need(module: Any, part: str) -> Any:
    if (found := find(module, part)) is None:
        raise LookupError(f"qkov cannot find its {part}")
    return found


def setting(config: Any, *names: str) -> Any:
    return next((value for name in names if (value := getattr(config, name, None))), None)


def head_size(config: Any) -> int:
    return int(setting(config, "head_dim") or config.hidden_size // config.num_attention_heads)


def norms_of(block: Any) -> Norms:
    first = find(block, "attention norm")
    if last := find(block, "norm after MLP"):
        return Norms(
            first, find(block, "norm before MLP"), need(block, "norm after attention"), last
        )
    return Norms(need(block, "attention norm"), find(block, "MLP norm") or first)


def norm_span(norm: Any, d_head: int) -> Literal["none", "head", "layer"]:
    if norm is None:
        return "none"
    if "RMS" not in type(norm).__name__:
        raise LookupError("its queries and keys have a LayerNorm, and qkov reads only RMS ones")
    return "head" if norm.weight.numel() == d_head else "layer"


def score_cap(config: Any) -> float:
    cap = None if config.model_type in NEVER_CAPS else setting(config, "attn_logit_softcapping")
    return float(cap or 0)


def _is_transposed(linear: Any) -> bool:
    """Whether it keeps its matrix as [inputs, outputs], as GPT-2 does."""
    return type(linear).__name__ == "Conv1D"


def read_linear(module: Any) -> Linear:
    W = module.weight if _is_transposed(module) else module.weight.T
    return Linear(W, torch.zeros(W.shape[1]) if module.bias is None else module.bias)


def read_norm(module: Any, width: int) -> Norm:
    """From what it does, since families store gains in different ways, or have none."""
    if module is None:
        return Norm(torch.ones(width), torch.zeros(width))
    signs = torch.tensor([1.0, -1.0]).repeat(width // 2)
    bias = module(0 * signs)
    return Norm((module(2**14 * signs) - bias) * signs, bias)


def rotary_frequencies(body: Any, config: Any, layer: int) -> Tensor:
    """Gemma 3 has one set for each kind of layer, and SmolLM3 has layers that do not turn."""
    if config.model_type in TURNS_NEIGHBOURS:
        return torch.pow(10_000, -torch.arange(0, config.rotary_dim, 2) / config.rotary_dim)
    kinds, turning = setting(config, "layer_types"), setting(config, "no_rope_layers")
    names = ("inv_freq", f"{kinds and kinds[layer]}_inv_freq")
    found = [x for name, x in body.named_buffers() if name.rpartition(".")[2] in names]
    if not found:
        raise LookupError("its positions are neither learned nor rotary")
    frequencies: Tensor = found[0].float()
    return frequencies * (turning[layer] if turning else 1)


def _split_heads(linear: Linear, d_head: int) -> Linear:
    return Linear(linear.W.unflatten(1, (-1, d_head)).transpose(0, 1), linear.b.view(-1, d_head))


def _query_key_value(attention: Any, heads: int, d_head: int) -> list[Linear]:
    by_group = find(attention, "each group's queries, key and value")
    fused = by_group or find(attention, "all queries, then keys, then values")
    if fused is None:
        separate = (getattr(attention, f"{part}_proj") for part in "qkv")
        return [_split_heads(read_linear(module), d_head) for module in separate]
    W, b = _split_heads(read_linear(fused), d_head)
    order, groups = torch.arange(len(W)), (len(W) - heads) // 2
    places = order.split([heads, groups, groups])
    if by_group:
        order = order.view(groups, -1)
        places = order[:, :-2].ravel(), order[:, -2], order[:, -1]
    return [Linear(W[part], b[part]) for part in places]


def _gain(norm: Any, like: Tensor) -> Tensor:
    """A norm's gain for each entry of `like`. Heads may share theirs."""
    gain = read_norm(norm, norm.weight.numel()).gain
    return gain.repeat(like.numel() // len(gain)).view_as(like)


def read_attention(block: Any, config: Any) -> Attention:
    attention, heads, d_head = (
        need(block, "attention"),
        config.num_attention_heads,
        head_size(config),
    )
    query, key, value = _query_key_value(attention, heads, d_head)
    if config.model_type in TURNS_NEIGHBOURS:
        turned = config.rotary_dim
        order = [*range(0, turned, 2), *range(1, turned, 2), *range(turned, d_head)]
        query, key = (Linear(W[..., order], b[..., order]) for W, b in (query, key))
    W_O, b_O = read_linear(need(attention, "attention output"))
    norms, out = norms_of(block), Linear(W_O.unflatten(0, (heads, d_head)), b_O)
    following = {
        "Q": (find(attention, "query norm"), query),
        "K": (find(attention, "key norm"), key),
        "O": (norms.after_attention, out),
    }
    gains = {name: _gain(norm, linear.b) for name, (norm, linear) in following.items() if norm}
    before = read_norm(norms.before_attention, config.hidden_size)
    return Attention(before, query, key, value, out, gains)


def _window(config: Any, layer: int) -> int:
    kinds = setting(config, "layer_types", "attention_layers")
    local = not kinds or kinds[layer] in ("sliding_attention", "local")
    size = setting(config, "sliding_window", "window_size") if local else None
    return int(size or config.max_position_embeddings)


def _linears(block: Any) -> dict[str, Any]:
    mlp = find(block, "MLP") or block
    return {part: module for part in ("in", "gate", "out") if (module := find(mlp, part))}


def read_layer(model: Any, config: Any, block: Any, layer: int) -> Layer:
    mlp, linears, norms = find(block, "MLP"), _linears(block), norms_of(block)
    activation = setting(
        config, "hidden_activation", "hidden_act", "activation_function", "activation"
    )
    kind: Any = "gated" if "gate" in linears else "plain"
    known = {tensor for module in linears.values() for tensor in module.parameters()}
    if activation not in ACTIVATIONS or (mlp and {*mlp.parameters()} != known):
        kind, activation = "module", {m: name for name, m in model.named_modules()}[mlp]
    usual = 1.0 if config.model_type in UNSCALED else head_size(config) ** -0.5
    scale = float(getattr(need(block, "attention"), "scaling", usual))
    shares_norm = norms.before_mlp is not None and norms.before_mlp is norms.before_attention
    parallel = shares_norm or bool(setting(config, "use_parallel_residual", "parallel_attn"))
    return Layer(scale, _window(config, layer), kind, activation, parallel)


def read_mlp(
    block: Any, arch: Architecture, layer: int
) -> tuple[dict[str, Tensor], dict[str, tuple[Tensor, bool]]]:
    """Its vectors by name, and its matrices, each with whether it is transposed."""
    norms = norms_of(block)
    vectors = read_norm(norms.before_mlp, arch.d_model)._asdict()
    if norms.after_mlp:
        vectors["gain_after"] = read_norm(norms.after_mlp, arch.d_model).gain
    linears = {} if arch.layers[layer].mlp == "module" else _linears(block)
    vectors |= {f"b_{part}": read_linear(module).b for part, module in linears.items()}
    return vectors, {f"W_{part}": (x.weight, _is_transposed(x)) for part, x in linears.items()}
