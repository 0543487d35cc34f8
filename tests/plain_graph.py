"""A graph run on transformers' own model, by hooks and whole reruns, with none of qkov's maths."""

from contextlib import ExitStack
from typing import NamedTuple

import torch
from torch import nn

KINDS = "QKV"


class Parts(NamedTuple):
    """One layer's modules."""

    block: nn.Module
    columns: object  # from Q, K or V and a head of that kind, to a module and its columns
    out: nn.Module
    after: nn.Module  # any norm on what attention writes
    mlp: nn.Module  # from the stream to what it adds


def parts_of(family, block, d_head):
    def at(start):
        return slice(start * d_head, (start + 1) * d_head)

    if family == "gpt2":
        attention = block.attn

        def by_kind(kind, head):
            return attention.c_attn, at(KINDS.index(kind) * attention.num_heads + head)

        mlp = nn.Sequential(block.ln_2, block.mlp)
        return Parts(block, by_kind, attention.c_proj, nn.Identity(), mlp)
    if family == "gpt_neox":

        def by_head(kind, head):
            return block.attention.query_key_value, at(3 * head + KINDS.index(kind))

        mlp = nn.Sequential(block.post_attention_layernorm, block.mlp)
        return Parts(block, by_head, block.attention.dense, nn.Identity(), mlp)

    def apart(kind, head):
        return getattr(block.self_attn, f"{kind.lower()}_proj"), at(head)

    out = block.self_attn.o_proj
    if not hasattr(block, "post_feedforward_layernorm"):
        mlp = nn.Sequential(block.post_attention_layernorm, block.mlp)
        return Parts(block, apart, out, nn.Identity(), mlp)
    before = getattr(block, "pre_feedforward_layernorm", nn.Identity())
    mlp = nn.Sequential(before, block.mlp, block.post_feedforward_layernorm)
    return Parts(block, apart, out, block.post_attention_layernorm, mlp)


class Reached(Exception):
    """Ends a run at the module that is read, with its input and output."""


class PlainGraph:
    def __init__(self, real):
        config = real.config
        body = real.base_model
        self.real = real
        self.n_heads = config.num_attention_heads
        self.group = self.n_heads // getattr(config, "num_key_value_heads", self.n_heads)
        self.d_head = getattr(config, "head_dim", None) or config.hidden_size // self.n_heads
        self.is_parallel = config.model_type == "gpt_neox"
        blocks = body.h if config.model_type == "gpt2" else body.layers
        self.layers = [parts_of(config.model_type, block, self.d_head) for block in blocks]
        names = ("ln_f", "final_layer_norm", "norm")
        self.final_norm = next(getattr(body, name) for name in names if hasattr(body, name))

    def rerun(self, ids, inputs=(), outputs=(), read=None):
        """The logits, or else the input and output of the module `read`.

        `inputs` are (module, stream), and `outputs` are (module, columns, values).
        """
        with ExitStack() as hooks:
            for module, stream in inputs:

                def give(_, args, stream=stream):
                    return (stream, *args[1:])

                hooks.enter_context(module.register_forward_pre_hook(give))
            for module, columns, values in outputs:

                def replace(_, __, output, columns=columns, values=values):
                    output[..., columns] = values

                hooks.enter_context(module.register_forward_hook(replace))
            if read is not None:

                def stop(_, args, output):
                    raise Reached(args[0], output)

                hooks.enter_context(read.register_forward_hook(stop))
            try:
                return self.real(torch.tensor([ids]), use_cache=False).logits[0, -1]
            except Reached as reached:
                return reached.args

    def head_writes(self, ids, parts, stream_of):
        """Heads that share keys take turns, since each has a stream of its own for them.

        An input whose stream is None reads that of `ids`.
        """
        mixed = {}
        for turn in range(self.group):
            outputs = []
            for head in range(self.n_heads):
                for kind in KINDS if head % self.group == turn else "Q":
                    module, columns = parts.columns(
                        kind, head if kind == "Q" else head // self.group
                    )
                    if (stream := stream_of(head, kind)) is not None:
                        _, projected = self.rerun(ids, [(parts.block, stream)], read=module)
                        outputs.append((module, columns, projected[..., columns]))
            side_by_side, _ = self.rerun(ids, outputs=outputs, read=parts.out)
            for head in range(turn, self.n_heads, self.group):
                is_own = torch.arange(side_by_side.shape[-1]) // self.d_head == head
                mixed[head] = side_by_side * is_own
        total = parts.out(sum(mixed.values()))
        gain = parts.after(total) / total
        return [gain * (parts.out(mixed[h]) - parts.out(0 * mixed[h])) for h in sorted(mixed)]

    def logits(self, text, contrast, edges):
        """`edges` holds (sender, receiver, input), by name."""
        embedding, _ = self.rerun(text, read=self.layers[0].block)
        on_contrast = [self.rerun(contrast, read=parts.block)[0] for parts in self.layers]
        on_contrast.append(self.rerun(contrast, read=self.final_norm)[0])
        changes = {"embedding": embedding - on_contrast[0]}

        def stream(start, receiver, kind=""):
            sent = (moved for sender, moved in changes.items() if (sender, receiver, kind) in edges)
            return start + sum(sent)

        for layer, parts in enumerate(self.layers):
            start = on_contrast[layer]

            def own(head, kind, start=start, layer=layer):
                return stream(start, f"L{layer}H{head}", kind)

            now = self.head_writes(contrast, parts, own)
            before = self.head_writes(contrast, parts, lambda *_: None)
            for head in range(self.n_heads):
                changes[f"L{layer}H{head}"] = now[head] - before[head]
            if not self.is_parallel:
                start = start + parts.after(self.rerun(contrast, read=parts.out)[1])
            changes[f"MLP{layer}"] = parts.mlp(stream(start, f"MLP{layer}")) - parts.mlp(start)
        return self.rerun(contrast, [(self.final_norm, stream(on_contrast[-1], "logits"))])
