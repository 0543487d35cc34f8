"""A model's sizes, from its config alone."""

from collections.abc import Mapping
from dataclasses import dataclass

from qkov.models.fetch.refusals import is_legacy, text_part

Config = Mapping[str, object]
GATED = ("silu", "gelu_pytorch_tanh")  # the activations that come with a third matrix


@dataclass(frozen=True)
class Shape:
    layers: int
    heads: int  # in each layer
    vocab: int
    attention_only: bool
    weights: int  # less biases, norms and positions


def _size(config: Config, *names: str) -> int | None:
    """Families have different names for one size."""
    for name in names:
        size = config.get(name)
        if isinstance(size, int):
            return size
    return None


def _attention_weights(config: Config, d_model: int, heads: int) -> int:
    """In one layer. Heads may share their keys and values."""
    d_head = _size(config, "d_head", "head_dim") or d_model // heads
    key_heads = _size(config, "num_key_value_heads") or (1 if config.get("multi_query") else heads)
    return 2 * (heads + key_heads) * d_model * d_head


def _mlp_weights(config: Config, d_model: int) -> int:
    """In one layer."""
    d_mlp = _size(config, "intermediate_size", "n_inner", "ffn_dim") or 4 * d_model
    activation = config.get("hidden_activation", config.get("hidden_act"))
    matrices = 3 if activation in GATED else 2
    experts = _size(config, "num_local_experts", "num_experts") or 1
    return experts * matrices * d_model * d_mlp


def read_shape(config: Config) -> Shape | None:
    """None if the config leaves a size to its family's default."""
    config = text_part(config)
    layers = _size(config, "n_layers", "n_layer", "num_hidden_layers", "num_layers")
    heads = _size(config, "n_heads", "n_head", "num_attention_heads", "num_heads")
    d_model = _size(config, "d_model", "n_embd", "hidden_size")
    vocab = _size(config, "d_vocab", "vocab_size")
    if layers is None or not heads or d_model is None or vocab is None:
        return None

    attention_only = is_legacy(config)
    layer_weights = _attention_weights(config, d_model, heads)
    if not attention_only:
        layer_weights += _mlp_weights(config, d_model)
    is_tied = config.get("tie_word_embeddings", not attention_only)
    embedding_weights = (1 if is_tied else 2) * vocab * d_model
    return Shape(layers, heads, vocab, attention_only, layers * layer_weights + embedding_weights)
