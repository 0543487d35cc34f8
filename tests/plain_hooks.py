"""Plain hooks on transformers' own model, at any address, with none of qkov's code."""

import re
from contextlib import ExitStack, contextmanager

import torch

OUT_PROJECTIONS = ("o_proj", "out_proj", "c_proj", "dense")
DOWN_PROJECTIONS = ("down_proj", "c_proj", "dense_4h_to_h", "fc_out", "fc2")
FINAL_NORMS = ("ln_f", "final_layer_norm", "final_layernorm", "norm")
EVERY = slice(None)


def _child(module, names):
    return next(getattr(module, name) for name in names if getattr(module, name, None) is not None)


def _place_of(real, name):
    """A module, whether the value is its input, and the value's columns there."""
    body = getattr(real.base_model, "decoder", real.base_model)
    blocks = _child(body, ("h", "layers"))
    if stream := re.fullmatch(r"embedding|resid(\d+)", name):
        return [*blocks, _child(body, FINAL_NORMS)][int(stream[1] or 0)], True, EVERY
    layer, number = re.fullmatch(r"(?:L|MLP|neurons)(\d+)[HN]?(\d*)", name).groups()
    block = blocks[int(layer)]
    if name.startswith("L"):
        attention = _child(block, ("self_attn", "self_attention", "attn", "attention"))
        out = _child(getattr(attention, "attention", attention), OUT_PROJECTIONS)
        n_inputs = getattr(out, "in_features", None) or out.nx
        width = n_inputs // real.config.num_attention_heads
        return out, True, slice(int(number) * width, (int(number) + 1) * width)
    if name.startswith("MLP") and not number:
        ends = ("post_feedforward_layernorm", "mlp", "block_sparse_moe", "fc2")
        return _child(block, ends), False, EVERY
    down = _child(getattr(block, "mlp", block), DOWN_PROJECTIONS)
    return down, True, slice(int(number), int(number) + 1) if number else EVERY


def hooked(real, name, change):
    """`change` takes and gives [..., pos, width]."""
    module, is_input, columns = _place_of(real, name)

    def changed(value):
        if isinstance(value, tuple):
            return changed(value[0]), *value[1:]
        value = value.clone()
        value[..., columns] = change(value[..., columns].clone())
        return value

    if is_input:
        return module.register_forward_pre_hook(lambda _, args: changed(args))
    return module.register_forward_hook(lambda _, __, output: changed(output))


@contextmanager
def all_hooked(real, changes):
    with ExitStack() as hooks:
        for name, change in changes.items():
            hooks.enter_context(hooked(real, name, change))
        yield


def seen_at(real, name, ids):
    """[pos, width], on one text."""
    seen = []
    with hooked(real, name, lambda value: seen.append(value.clone()) or value):
        real(torch.tensor([ids]))
    return seen[0].reshape(len(ids), -1)
