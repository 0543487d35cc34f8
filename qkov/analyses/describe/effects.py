"""How much the model's predictions move when a head's output is replaced by its mean."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.describe.params import DescribeParams
from qkov.analyses.describe.text import spread_over
from qkov.circuits.components import Head
from qkov.engine.baselines import Means
from qkov.engine.decomposition import EVERYWHERE, Decomposition
from qkov.engine.effects import Effect, Experiment, measured, strongest
from qkov.engine.metrics import Divergence
from qkov.engine.run import ModelRun
from qkov.engine.sampling import TokenDrawer
from qkov.measures.slopes import Choice, log_p_slopes
from qkov.models.run.model import Model, batches
from qkov.models.run.shapes import Windows
from qkov.runtime.progress import progress

Effects = Float[Tensor, "layer head"]

# Sizes are multiples of GPT-2 small's.
LARGE_MODEL = 3  # from which batches are halved, since a backward pass holds every layer
SMALL_MODEL = 0.25  # up to which effects are taken on twice as much text
EFFECT_TOKENS = 512
BATCH_TOKENS = 512
DRAWS = 2  # tokens drawn from each prediction, and so backward passes
SPAN = 8  # neighbouring positions whose changes act together


class Estimates(NamedTuple):
    total: Effects
    direct: Effects  # the part that goes straight to the logits


def _half_square(rises: Float[Tensor, "window head pos"]) -> Float[Tensor, " head"]:
    by_span = torch.stack([span.sum(-1) for span in rises.split(SPAN, dim=-1)])
    return by_span.square().sum((0, 1)) / 2


def _add_batch(sums: Estimates, run: ModelRun, means: Means, draw: Choice) -> None:
    model = run.model
    recording = run.differentiable("output")
    with torch.enable_grad():
        normed = model.norm(recording.final)
    decomposition = Decomposition(model, recording.mapped(Tensor.detach), EVERYWHERE)
    by_draw = log_p_slopes(model, recording.final.detach().flatten(0, 1), draw).unbind(1)
    for normed_slope in by_draw:
        final_slope, *output_slopes = torch.autograd.grad(
            outputs=normed,
            inputs=[recording.final, *recording.output],
            grad_outputs=normed_slope.reshape_as(normed),
            retain_graph=True,
        )
        for layer, output_slope in enumerate(output_slopes):
            change = means.at("output", layer) - recording.output[layer].detach()
            change *= run.is_word[:, None, :, None]
            direct_slope = decomposition.head_directions(layer, final_slope)
            sums.total[layer] += _half_square((change * output_slope).sum(-1))
            sums.direct[layer] += _half_square((change * direct_slope).sum(-1))


def estimate(model: Model, windows: Windows, means: Means) -> Estimates:
    """Every head's effect at once, from backward passes.

    To second order, a KL divergence is half the mean square of the change in the log-probability
    of a token that is drawn from the model's own prediction.
    """
    arch = model.arch
    drawer = TokenDrawer(arch.vocab, torch.Generator().manual_seed(0))

    def draw(_: slice, p: Tensor) -> Tensor:
        log_p = p.log()
        return torch.stack([drawer(log_p) for _ in range(DRAWS)], dim=1)

    heads = (arch.n_layers, arch.n_heads)
    sums = Estimates(total=torch.zeros(heads), direct=torch.zeros(heads))
    batch_tokens = BATCH_TOKENS if arch.size < LARGE_MODEL else BATCH_TOKENS // 2
    for ids in progress("describe: effects", batches(windows, batch_tokens), "batch"):
        _add_batch(sums, ModelRun(model, ids), means, draw)
    n_draws = DRAWS * windows.numel()
    return Estimates(sums.total / n_draws, sums.direct / n_draws)


def ablate(model: Model, windows: Windows, means: Means, heads: list[Head]) -> dict[Head, Effect]:
    """These heads' effects, by running the model."""

    def experiments() -> Iterator[Experiment[Head]]:
        for ids in progress("describe: ablating", batches(windows, BATCH_TOKENS), "batch"):
            run = ModelRun(model, ids)
            yield Experiment(
                run, partial(means.ablation, run), Divergence(model, run.recording.final)
            )

    return measured(experiments(), heads)


def effect_columns(
    model: Model, windows: Windows, means: Means, params: DescribeParams
) -> dict[str, object]:
    """Estimates for all heads, and real ablations for the largest, both on the same text."""
    arch = model.arch
    windows = spread_over(windows, EFFECT_TOKENS * (2 if arch.size <= SMALL_MODEL else 1))
    estimates = estimate(model, windows, means)
    estimated = dict(zip(arch.heads(), estimates.total.ravel().tolist(), strict=True))

    n_ablations = arch.resolve_auto("describe.ablations", params.ablations)
    exact = ablate(model, windows, means, strongest(estimated)[:n_ablations])
    return {
        "effect": [exact[head].effect if head in exact else estimated[head] for head in estimated],
        "exact": [head in exact for head in estimated],
        "effect_estimate": estimates.total.ravel(),
        "direct_share": (estimates.direct / estimates.total).clamp(max=1).ravel(),
    }
