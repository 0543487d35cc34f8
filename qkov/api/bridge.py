"""A TransformerLens bridge's present weights, under the names that its model was published with.

A bridge splits fused matrices, and may have folded its norms. What is put together again here is
checked against the bridge's own predictions.
"""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from qkov.api.faithful import WRAPPER, empty_model, refusal, savable_config
from qkov.runtime.errors import QkovError
from qkov.store.atomic import write_json
from qkov.store.tensors import save_tensors

FUSED = ("c_attn", "query_key_value", "qkv_proj")
NATIVE = "TransformerLensNative"
NATIVE_SETTINGS = (
    *("n_layers", "n_heads", "d_model", "d_head", "n_ctx", "d_vocab", "attn_only", "eps"),
    *("normalization_type", "positional_embedding_type"),
)


def _native_tensors(bridge: Any) -> dict[str, Tensor]:
    """In TransformerLens's older layout."""
    tensors = {"embed.W_E": bridge.W_E, "pos_embed.W_pos": bridge.W_pos}
    tensors |= {"unembed.W_U": bridge.W_U, "unembed.b_U": bridge.b_U}
    for name in ("W_Q", "W_K", "W_V", "W_O", "b_Q", "b_K", "b_V", "b_O"):
        for layer, tensor in enumerate(getattr(bridge, name)):
            tensors[f"blocks.{layer}.attn.{name}"] = tensor
    for name, tensor in bridge.state_dict().items():
        module, _, kind = name.rpartition(".")
        if module.endswith(("ln1", "ln_final")):
            tensors[f"{module}.{kind[0]}"] = tensor  # w or b
    return tensors


def _fused(state: dict[str, Tensor], name: str, config: Any) -> Tensor:
    """The bridge runs a query, a key and a value matrix, and leaves the fused one as it was."""
    attention, _, kind = name.rsplit(".", 2)
    parts = [state[f"{attention}.{part}.{kind}"] for part in "qkv"]
    if config.model_type == "gpt_neox":  # which keeps each head's three together
        by_head = [part.unflatten(0, (config.num_attention_heads, -1)) for part in parts]
        return torch.stack(by_head, dim=1).flatten(0, 2)
    return torch.cat(parts).t() if config.model_type == "gpt2" else torch.cat(parts)


def _published_tensors(bridge: Any, config: Any) -> dict[str, Tensor]:
    own = bridge.original_model.state_dict()
    state = {name.replace(WRAPPER, ""): tensor for name, tensor in own.items()}
    return {
        name: _fused(state, name, config) if name.split(".")[-2] in FUSED else state[name]
        for name in empty_model(config).state_dict()
    }


def moved_bias(bridge: Any) -> Tensor | None:
    """Folding moves the final norm's bias onto the logits, where most models have none."""
    if bridge.cfg.architecture == NATIVE:
        return None
    has_own = empty_model(bridge.original_model.config).get_output_embeddings().bias is not None
    return None if has_own else bridge.b_U.detach().float().cpu()


def write_bridge(bridge: Any, folder: Path) -> None:
    if bridge.cfg.architecture == NATIVE:
        if not bridge.cfg.attn_only:
            raise QkovError(
                "Of models built in TransformerLens itself, qkov reads those with no MLPs. Build "
                "this one in transformers instead."
            )
        write_json(
            folder / "config.json", {key: getattr(bridge.cfg, key) for key in NATIVE_SETTINGS}
        )
        tensors = _native_tensors(bridge)
    else:
        config = savable_config(bridge.original_model.config)
        config.tie_word_embeddings = False  # since folding changes one and not the other
        config.save_pretrained(folder)
        try:
            tensors = _published_tensors(bridge, config)
        except KeyError as missing:
            raise refusal(f"it has no tensor {missing}") from None
    save_tensors(folder / "model.safetensors", {name: t.clone() for name, t in tensors.items()})
