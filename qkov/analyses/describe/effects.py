"""How much the model's predictions move when a head's output is replaced by its mean."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from qkov.circuits.components import Head
from qkov.measures.slopes import log_p_slopes
from qkov.models.run.model import Model, batches
from qkov.runtime.progress import progress

Means = Float[Tensor, "layer head d_head"]
DRAWS, SPAN, TOKENS = 2, 8, 512
LARGE = 3  # times GPT-2's size


def _change(model: Model, means: Means, layer: int, output: Tensor) -> Tensor:
    """What ablation adds to each head's output. BOS keeps its own, which no text changes."""
    change = means[layer, :, None] - output.detach()
    change[..., : model.arch.first, :] = 0
    return change


def _half_square(rises: Float[Tensor, "batch head pos"]) -> Float[Tensor, " head"]:
    """Neighbouring positions act together, so they are added before they are squared."""
    spans = torch.stack([span.sum(-1) for span in rises.split(SPAN, -1)])
    return spans.square().sum((0, 1)) / 2


def estimate(
    model: Model, windows: Int[Tensor, "n pos"], means: Means
) -> tuple[Float[Tensor, "layer head"], Float[Tensor, "layer head"]]:
    """Every head's effect, and the part that goes straight to the logits, from backward passes.

    To second order, a KL divergence is half the mean square of the change in the log-probability
    of a token that is drawn from the model's own prediction.
    """
    arch, generator = model.arch, torch.Generator().manual_seed(0)
    total, direct = torch.zeros(2, arch.n_layers, arch.n_heads)

    def draw(_: slice, p: Tensor) -> Tensor:
        return torch.multinomial(p.cpu(), DRAWS, True, generator=generator).to(p.device)

    tokens = TOKENS if arch.size < LARGE else TOKENS // 2  # the way back holds every layer
    for ids in progress("describe: effects", batches(windows, tokens), "batch"):
        outputs: list[Tensor] = []
        with torch.enable_grad():
            start = model.embed(ids).requires_grad_()
            final = model.resume(0, start, output=lambda _, x: outputs.append(x))  # noqa: B023
            normed = model.norm(final)
        for wanted in log_p_slopes(model, final.detach().flatten(0, 1), draw).unbind(1):
            ends = [final, *outputs]
            at_end, *slopes = torch.autograd.grad(normed, ends, wanted.reshape_as(final), True)
            for layer, (output, slope) in enumerate(zip(outputs, slopes, strict=True)):
                change = _change(model, means, layer, output)
                total[layer] += _half_square((change * slope).sum(-1))
                written = change / model.write_scale(layer, output.detach())
                direct[layer] += _half_square((written * model.reading(layer, at_end)).sum(-1))
        del start, final, normed, ends, output
    return total / (DRAWS * windows.numel()), direct / (DRAWS * windows.numel())


def ablate(model: Model, windows: Tensor, means: Means, heads: list[Head]) -> dict[Head, float]:
    """The same effect, by running the model."""
    effects = dict.fromkeys(heads, 0.0)
    for ids in progress("describe: ablating", batches(windows, TOKENS) if heads else [], "batch"):
        stream = model.trace(ids, "stream")["stream"]
        log_p = model.logits(stream[-1]).log_softmax(-1)
        p = log_p.exp()
        for head in heads:

            def to_mean(layer: int, output: Tensor, head: Head = head) -> None:
                if layer == head.layer:
                    output[:, head.head] += _change(model, means, layer, output)[:, head.head]

            final = model.resume(head.layer, stream[head.layer], output=to_mean)
            moved = model.logits(final).log_softmax(-1).sub_(log_p)
            effects[head] -= float(moved.mul_(p).sum()) / windows.numel()
    return effects
