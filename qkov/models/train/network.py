"""A trainable attention-only transformer, with the tensor names of the article's models."""

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional

from qkov.models.train.recipe import Recipe

EPS = 1e-5


def _normal(*shape: int, std: float) -> nn.Parameter:
    return nn.Parameter(torch.randn(shape) * std)


def _waves(context: int, d_model: int) -> Float[Tensor, "context d_model"]:
    """Sinusoidal positions, in which "one back" is the same step everywhere.

    They fill a quarter of the stream. A previous-token head that forms on the warm-up's short
    sequences then works on long ones too.
    """
    pairs = max(1, d_model // 8)
    angles = (
        torch.arange(context)[:, None] * torch.pi * (torch.arange(pairs) + 0.5) ** 1.3 / pairs**1.3
    )
    return functional.pad(2 * torch.cat([angles.sin(), angles.cos()], 1), (0, d_model - 2 * pairs))


class Attention(nn.Module):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        heads, d_model, d_head = recipe.heads, recipe.d_model, recipe.d_head
        std = 0.8 / d_model**0.5
        self.W_Q = _normal(heads, d_model, d_head, std=std)
        self.W_K = _normal(heads, d_model, d_head, std=std)
        self.W_V = _normal(heads, d_model, d_head, std=std)
        self.W_O = _normal(heads, d_head, d_model, std=std / heads**0.5)

    def forward(self, x: Float[Tensor, "batch pos d_model"]) -> Float[Tensor, "batch pos d_model"]:
        q, k, v = (torch.einsum("bpm,hmd->bhpd", x, W) for W in (self.W_Q, self.W_K, self.W_V))
        z = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return torch.einsum("bhpd,hdm->bpm", z, self.W_O)


class Network(nn.Module):
    """No norm gains and no attention biases: tables leave biases out, so nothing hides in them.

    With layers, an output bias holds how common each token is, which keeps that out of the
    heads' tables. Without layers there is neither that bias nor positions, so that the bigram
    table is the whole model.
    """

    def __init__(self, recipe: Recipe, counts: Int[Tensor, " vocab"]) -> None:
        super().__init__()
        layered = recipe.layers > 0
        std = 0.8 / recipe.d_model**0.5
        log_counts = (counts + 1.0).log()
        self.W_E = _normal(len(counts), recipe.d_model, std=std)
        self.W_U = _normal(recipe.d_model, len(counts), std=std)
        self.W_pos = _normal(recipe.context, recipe.d_model, std=std * layered)
        if recipe.induction_warmup:
            self.W_pos.data = _waves(recipe.context, recipe.d_model) * std * 2**0.5
        self.b_U = nn.Parameter((log_counts - log_counts.mean()) * layered)
        self.W_pos.requires_grad = self.b_U.requires_grad = layered
        self.blocks = nn.ModuleList(Attention(recipe) for _ in range(recipe.layers))

    def forward(self, tokens: Int[Tensor, "batch pos"]) -> Float[Tensor, "batch pos d_model"]:
        """The normed final residual stream. `logits` finishes the job, a few rows at a time."""
        x = functional.embedding(tokens, self.W_E) + self.W_pos[: tokens.shape[1]]
        for block in self.blocks:
            x = x + block(functional.layer_norm(x, x.shape[-1:], eps=EPS))
        return functional.layer_norm(x, x.shape[-1:], eps=EPS)

    def logits(self, final: Float[Tensor, "rows d_model"]) -> Float[Tensor, "rows vocab"]:
        return torch.addmm(self.b_U, final, self.W_U)

    def checkpoint(self) -> dict[str, Tensor]:
        """The weights in float16, under the names that TransformerLens's older models use."""
        ones = torch.ones(self.W_E.shape[1])
        tensors: dict[str, Tensor] = {
            "embed.W_E": self.W_E,
            "pos_embed.W_pos": self.W_pos,
            "ln_final.w": ones,
            "ln_final.b": 0 * ones,
            "unembed.W_U": self.W_U,
            "unembed.b_U": self.b_U,
        }
        for layer, block in enumerate(self.blocks):
            prefix = f"blocks.{layer}"
            tensors |= {f"{prefix}.ln1.w": ones, f"{prefix}.ln1.b": 0 * ones}
            for name, W in block.named_parameters():
                tensors[f"{prefix}.attn.{name}"] = W
                bias = 0 * ones if name == "W_O" else torch.zeros(W.shape[0], W.shape[2])
                tensors[f"{prefix}.attn.b_{name[-1]}"] = bias
        return {name: tensor.detach().cpu().half() for name, tensor in tensors.items()}
