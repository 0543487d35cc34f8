"""A trainable attention-only transformer, with the tensor names of the article's models."""

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional

from qkov.models.train.recipe import Recipe

EPS = 1e-5
INITIAL_SIZE = 0.8  # over the root of d_model, the deviation that a weight starts with
WAVE_CROWDING = 1.3  # above 1, more of the positions' waves are slow ones


def _normal(*shape: int, std: float) -> nn.Parameter:
    return nn.Parameter(torch.randn(shape) * std)


def _waves(context: int, d_model: int) -> Float[Tensor, "context d_model"]:
    """Sinusoidal positions, in which "one back" is the same step everywhere.

    They fill a quarter of the stream. A previous-token head that forms on the warm-up's short
    sequences then works on long ones too.
    """
    pairs = max(1, d_model // 8)
    half_turns = torch.arange(context)[:, None] * torch.pi
    angles = half_turns * (torch.arange(pairs) + 0.5) ** WAVE_CROWDING / pairs**WAVE_CROWDING
    waves = 2 * torch.cat([angles.sin(), angles.cos()], dim=1)
    return functional.pad(waves, (0, d_model - 2 * pairs))


def _normed(stream: Tensor) -> Tensor:
    return functional.layer_norm(stream, [stream.shape[-1]], eps=EPS)


class Attention(nn.Module):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        heads = recipe.heads
        d_model = recipe.d_model
        d_head = recipe.d_head
        std = INITIAL_SIZE / d_model**0.5
        self.W_Q = _normal(heads, d_model, d_head, std=std)
        self.W_K = _normal(heads, d_model, d_head, std=std)
        self.W_V = _normal(heads, d_model, d_head, std=std)
        self.W_O = _normal(heads, d_head, d_model, std=std / heads**0.5)

    def forward(
        self, normed: Float[Tensor, "batch pos d_model"]
    ) -> Float[Tensor, "batch pos d_model"]:
        queries = torch.einsum("bpm,hmd->bhpd", normed, self.W_Q)
        keys = torch.einsum("bpm,hmd->bhpd", normed, self.W_K)
        values = torch.einsum("bpm,hmd->bhpd", normed, self.W_V)
        mixed = functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)
        return torch.einsum("bhpd,hdm->bpm", mixed, self.W_O)


class Network(nn.Module):
    """An attention-only model with no norm gains or attention biases, which tables would miss.

    With layers, an output bias holds how common each token is, which keeps that out of the
    heads' tables. Without layers there is neither that bias nor positions, so that the bigram
    table is the whole model.
    """

    def __init__(self, recipe: Recipe, counts: Int[Tensor, " vocab"]) -> None:
        super().__init__()
        layered = recipe.layers > 0
        std = INITIAL_SIZE / recipe.d_model**0.5
        log_counts = (counts + 1.0).log()
        self.W_E = _normal(len(counts), recipe.d_model, std=std)
        self.W_U = _normal(recipe.d_model, len(counts), std=std)
        self.W_pos = _normal(recipe.context, recipe.d_model, std=std * layered)
        if recipe.induction_warmup:
            self.W_pos.data = _waves(recipe.context, recipe.d_model) * std * 2**0.5
        self.b_U = nn.Parameter((log_counts - log_counts.mean()) * layered)
        self.W_pos.requires_grad = layered
        self.b_U.requires_grad = layered
        self.blocks = nn.ModuleList(Attention(recipe) for _ in range(recipe.layers))

    def forward(self, tokens: Int[Tensor, "batch pos"]) -> Float[Tensor, "batch pos d_model"]:
        """The normed final residual stream. `logits` finishes the job, a few rows at a time."""
        stream = functional.embedding(tokens, self.W_E) + self.W_pos[: tokens.shape[1]]
        for block in self.blocks:
            stream = stream + block(_normed(stream))
        return _normed(stream)

    def logits(self, final: Float[Tensor, "rows d_model"]) -> Float[Tensor, "rows vocab"]:
        return torch.addmm(self.b_U, final, self.W_U)

    def checkpoint(self) -> dict[str, Tensor]:
        """The weights in float16, under the names that TransformerLens's older models use."""
        ones = torch.ones(self.W_E.shape[1])
        zeros = torch.zeros_like(ones)
        tensors: dict[str, Tensor] = {
            "embed.W_E": self.W_E,
            "pos_embed.W_pos": self.W_pos,
            "ln_final.w": ones,
            "ln_final.b": zeros,
            "unembed.W_U": self.W_U,
            "unembed.b_U": self.b_U,
        }
        for layer, block in enumerate(self.blocks):
            prefix = f"blocks.{layer}"
            tensors[f"{prefix}.ln1.w"] = ones
            tensors[f"{prefix}.ln1.b"] = zeros
            for part in "QKVO":
                W = block.get_parameter(f"W_{part}")
                heads, _, outputs = W.shape
                bias = zeros if part == "O" else torch.zeros(heads, outputs)
                tensors[f"{prefix}.attn.W_{part}"] = W
                tensors[f"{prefix}.attn.b_{part}"] = bias
        return {name: tensor.detach().cpu().half() for name, tensor in tensors.items()}
