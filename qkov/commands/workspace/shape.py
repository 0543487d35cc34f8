"""A model's sizes, from its config alone."""

from dataclasses import dataclass
from typing import Any

from qkov.models.fetch.refusals import is_legacy, text_part

NAMES = {
    "layers": ("n_layers", "n_layer", "num_hidden_layers", "num_layers"),
    "heads": ("n_heads", "n_head", "num_attention_heads", "num_heads"),
    "d_model": ("d_model", "n_embd", "hidden_size"),
    "vocab": ("d_vocab", "vocab_size"),
}
GATED = ("silu", "gelu_pytorch_tanh")  # the activations that come with a third matrix
NORMS_QUERIES = ("qwen3", "gemma3", "olmo2", "olmo3")


@dataclass(frozen=True)
class Shape:
    layers: int
    heads: int
    d_model: int
    vocab: int
    d_head: int
    groups: int
    mlp: int  # the weights in one layer's
    is_tied: bool
    norms_queries: bool
    stored_bytes: int  # for each weight

    @property
    def attention_only(self) -> bool:
        return not self.mlp

    @property
    def embedding(self) -> int:
        return self.vocab * self.d_model

    @property
    def attention(self) -> int:
        return 2 * self.layers * (self.heads + self.groups) * self.d_model * self.d_head

    @property
    def blocks(self) -> int:
        return self.attention + self.layers * self.mlp

    @property
    def weights(self) -> int:
        return self.blocks + (1 if self.is_tied else 2) * self.embedding


def read_shape(config: dict[str, Any]) -> Shape | None:
    """None if the config leaves a size to its family's default."""
    config, family = text_part(config), str(config.get("model_type"))

    def first(*names: str, default: Any = None) -> Any:
        return next((config[x] for x in names if isinstance(config.get(x), int)), default)

    sizes = {size: first(*names) for size, names in NAMES.items()}
    if None in sizes.values() or not sizes["heads"]:
        return None
    heads, d_model = sizes["heads"], sizes["d_model"]
    width = first("intermediate_size", "n_inner", "ffn_dim", default=4 * d_model)
    matrices = 3 if config.get("hidden_activation", config.get("hidden_act")) in GATED else 2
    experts = first("num_local_experts", "num_experts", default=1)
    return Shape(
        **sizes,
        d_head=first("d_head", "head_dim", default=d_model // heads),
        groups=first("num_key_value_heads", default=1 if config.get("multi_query") else heads),
        mlp=0 if is_legacy(config) else experts * matrices * width * d_model,
        is_tied=config.get("tie_word_embeddings", not is_legacy(config)),
        norms_queries=family.startswith(NORMS_QUERIES),
        stored_bytes=2 if "16" in str(config.get("dtype", config.get("torch_dtype"))) else 4,
    )
