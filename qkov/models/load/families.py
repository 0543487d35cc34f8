"""Where each family of Hugging Face model keeps its parts, and how it arranges them.

Nothing here is trusted: a model is used only if the self-check finds that it was read rightly.
"""

from typing import Any

import torch
from torch import Tensor

from qkov.core.architecture import Layer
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
    "MLP": ("mlp", "block_sparse_moe", "feed_forward"),
    # In an attention layer.
    "all queries, then keys, then values": ("c_attn", "qkv_proj"),
    "each group's queries, key and value": ("query_key_value",),
    "attention output": ("c_proj", "o_proj", "dense", "out_proj"),
    # In an MLP.
    "in": ("c_fc", "dense_h_to_4h", "up_proj", "fc_in", "fc1"),
    "gate": ("gate_proj",),
    "out": ("c_proj", "dense_4h_to_h", "down_proj", "fc_out", "fc2"),
}
UNSCALED = ("gpt_neo",)  # its scores are not divided by the root of d_head
TURNS_NEIGHBOURS = ("gptj",)  # it rotates the pairs (2i, 2i + 1), not (i, i + pairs)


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


def read_linear(module: Any) -> Linear:
    W = module.weight if type(module).__name__ == "Conv1D" else module.weight.T
    return Linear(
        W.float(), torch.zeros(W.shape[1]) if module.bias is None else module.bias.float()
    )


def read_norm(module: Any, d_model: int) -> Norm:
    """From what it does, since families store gains in different ways, or have none."""
    signs = torch.tensor([1.0, -1.0]).repeat(d_model // 2)
    bias = module(0 * signs)
    return Norm((module(2**14 * signs) - bias) * signs, bias)


def rotary_frequencies(model: Any) -> Tensor | None:
    if model.config.model_type in TURNS_NEIGHBOURS:
        width = model.config.rotary_dim
        return torch.pow(10_000, -torch.arange(0, width, 2) / width)
    return next((m.inv_freq.float() for m in model.modules() if hasattr(m, "inv_freq")), None)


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
    norm = read_norm(need(block, "attention norm"), config.hidden_size)
    return Attention(norm, query, key, value, Linear(W_O.unflatten(0, (heads, d_head)), b_O))


def _window(config: Any, layer: int) -> int:
    kinds = setting(config, "layer_types", "attention_layers")
    local = not kinds or kinds[layer] in ("sliding_attention", "local")
    size = setting(config, "sliding_window", "window_size") if local else None
    return int(size or config.max_position_embeddings)


def read_layer(model: Any, block: Any, layer: int) -> tuple[Layer, dict[str, Tensor]]:
    """How the layer is arranged, and its MLP's tensors."""
    config, mlp, own_norm = model.config, find(block, "MLP") or block, find(block, "MLP norm")
    tensors = read_norm(own_norm or need(block, "attention norm"), config.hidden_size)._asdict()
    linears = {part: module for part in ("in", "gate", "out") if (module := find(mlp, part))}
    activation = setting(
        config, "hidden_activation", "hidden_act", "activation_function", "activation"
    )
    kind: Any = "gated" if "gate" in linears else "plain"
    nothing_else = mlp is block or {*mlp.parameters()} == {
        tensor for module in linears.values() for tensor in module.parameters()
    }
    if activation in ACTIVATIONS and nothing_else:
        for part, (W, b) in zip(linears, map(read_linear, linears.values()), strict=True):
            tensors |= {f"W_{part}": W.T, f"b_{part}": b}
    else:
        kind, activation = "module", next(n for n, m in model.named_modules() if m is mlp)
    usual = 1.0 if config.model_type in UNSCALED else head_size(config) ** -0.5
    scale = float(getattr(need(block, "attention"), "scaling", usual))
    side_by_side = setting(config, "use_parallel_residual", "parallel_attn")
    parallel = bool(side_by_side) or own_norm is None
    return Layer(scale, _window(config, layer), kind, activation, parallel), tensors
