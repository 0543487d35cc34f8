"""Taking processed weights out of a TransformerLens bridge."""

from typing import Any

import torch
from torch import Tensor

from qkov.core.architecture import Architecture
from qkov.core.errors import QkovError
from qkov.core.vocabulary import Vocabulary
from qkov.core.weights import Weights
from qkov.models.run.attention import centre

MOST_PADDING = 0.1  # embedding rows with no token, as a share; real models stay near 0.01


def check_fit(vocabulary: Vocabulary, rows: int, where: object) -> None:
    if vocabulary.size > rows or rows - vocabulary.size > max(128, MOST_PADDING * rows):
        raise QkovError(
            f"{where}/tokenizer.json has {vocabulary.size:,} tokens, but the embedding has "
            f"{rows:,} rows. Use the tokenizer that the model was trained with."
        )


def process(bridge: Any, arch: Architecture, **positions: Tensor) -> Weights:
    """TransformerLens's standard processing, cut to the tokenizer's vocabulary."""
    bridge.enable_compatibility_mode(disable_warnings=True)
    heads, d_model, d_head = arch.n_heads, arch.d_model, arch.d_head

    def stacked(name: str, *shape: int) -> Tensor:
        result = torch.zeros(arch.n_layers, *shape)
        for layer, block in enumerate(bridge.blocks if arch.n_layers else ()):
            if (tensor := getattr(block.attn, name, None)) is not None:
                # With grouped queries, neighbouring heads share a key and value matrix.
                result[layer] = tensor.detach().repeat_interleave(shape[0] // len(tensor), dim=0)
        return result

    W_O = stacked("W_O", heads, d_head, d_model)
    moved = torch.einsum("lhd,lhdm->lm", stacked("b_V", heads, d_head), W_O)
    if arch.positions == "learned":
        positions["W_pos"] = bridge.pos_embed.W_pos.detach()[-bridge.cfg.n_ctx :][
            : arch.context
        ].clone()
    return Weights(
        arch,
        W_E=bridge.W_E.detach()[: arch.vocab].clone(),
        W_U=centre(bridge.W_U.detach()[:, : arch.vocab]).contiguous(),
        b_U=centre(bridge.b_U.detach()[: arch.vocab]),
        W_Q=stacked("W_Q", heads, d_model, d_head),
        W_K=stacked("W_K", heads, d_model, d_head),
        W_V=stacked("W_V", heads, d_model, d_head),
        W_O=W_O,
        b_Q=stacked("b_Q", heads, d_head),
        b_K=stacked("b_K", heads, d_head),
        b_O=stacked("b_O", d_model) + moved,
        **positions,
    )
