"""One step of training, and the held-out loss."""

import math

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from qkov.models.train.data import IGNORED, Ids, after_bos
from qkov.models.train.network import Network
from qkov.models.train.recipe import Recipe

EMBEDDING_RATE = 1e-2
ATTENTION_RATE = 2e-3
RAMP_STEPS = 100  # or a tenth of a short run
CPU_LOGIT_ROWS = 256  # so many rows' logits stay in the cache, and a whole batch's do not
HELD_OUT_WINDOWS = 512


def make_optimiser(network: Network) -> torch.optim.AdamW:
    embeddings = [W for W in (network.W_E, network.W_U, network.W_pos) if W.requires_grad]
    groups = [
        {"params": embeddings, "peak": EMBEDDING_RATE, "weight_decay": 0.02},
        {"params": list(network.blocks.parameters()), "peak": ATTENTION_RATE, "weight_decay": 0.1},
        {"params": [network.b_U], "peak": ATTENTION_RATE, "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)


def _rate(recipe: Recipe, step: int) -> float:
    """The share of the peak learning rate: a short ramp, then linear decay over the text steps."""
    ramp = (step + 1) / min(RAMP_STEPS, recipe.total_steps / 10)
    decay = (recipe.total_steps - step) / recipe.steps
    return min(1.0, ramp, decay)


def take_step(
    network: Network, optimiser: torch.optim.AdamW, recipe: Recipe, step: int, data: tuple[Ids, Ids]
) -> float:
    device = network.W_E.device
    input_ids, target_ids = data
    inputs = torch.from_numpy(input_ids).to(device)
    targets = torch.from_numpy(target_ids).to(device)
    scored = targets != IGNORED
    precision = torch.autocast(device.type, torch.bfloat16, enabled=recipe.bits == 16)
    with precision:
        final = network(inputs)[scored]
    # The loss goes back through the unembedding a piece at a time, and through the rest at once.
    rows = CPU_LOGIT_ROWS if device.type == "cpu" else len(final)
    pieces = [piece.detach().requires_grad_() for piece in final.split(rows)]
    total = 0.0
    for piece, wanted in zip(pieces, targets[scored].split(rows), strict=True):
        with precision:
            loss = cross_entropy(network.logits(piece), wanted, reduction="sum") / len(final)
        torch.autograd.backward(loss)
        total += loss.item()
    final.backward(torch.cat([piece.grad for piece in pieces if piece.grad is not None]))
    torch.nn.utils.clip_grad_norm_(network.parameters(), max_norm=1.0)
    for group in optimiser.param_groups:
        group["lr"] = group["peak"] * _rate(recipe, step)
    optimiser.step()
    optimiser.zero_grad()
    return total


@torch.no_grad()
def held_out_loss(network: Network, windows: Ids) -> float:
    """Mean loss in nats per token, on evenly spaced held-out windows."""
    stride = math.ceil(len(windows) / HELD_OUT_WINDOWS)
    windows = windows[::stride]
    device = network.W_E.device
    losses: list[Tensor] = []
    for inputs, targets in zip(after_bos(windows), windows, strict=True):
        final = network(torch.from_numpy(inputs).to(device)[None])[0]
        losses.append(cross_entropy(network.logits(final), torch.from_numpy(targets).to(device)))
    return torch.stack(losses).mean().item()
