"""What a prediction depends on: how far it falls with each part's mean in place of its output.

One backward pass estimates that for every part. The strongest are then run.
"""

from functools import partial
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.prompts.prediction import Prediction
from qkov.circuits.components import AllNeurons, Component, End, Head, Mlp, Neuron
from qkov.engine.baselines import Means
from qkov.engine.effects import Experiment, measured, strongest

# The runs of a text have so many tokens in all in GPT-2 small, and fewer in a larger model.
RUN_TOKENS = 2048
LEAST_RUNS = 9  # besides the MLPs
MOST_RUNS = 64
NEURONS = 8  # that are listed for their pushes, and again for their effects

ByPosition = Float[Tensor, " pos"]


class Ablation(NamedTuple):
    effect: float  # the fall in the prediction's metric
    exact: bool
    by_position: ByPosition  # the estimated change in the answer's log-odds


def strongest_neurons(by_layer: dict[int, Float[Tensor, " d_mlp"]]) -> list[Neuron]:
    sizes = {
        Neuron(layer, neuron): float(values[neuron])
        for layer, values in by_layer.items()
        for neuron in values.abs().topk(min(NEURONS, len(values))).indices.tolist()
    }
    return strongest(sizes)[:NEURONS]


def listed_parts(prediction: Prediction) -> list[Component]:
    """Those that are listed before any effect is known."""
    arch = prediction.model.arch
    neurons = strongest_neurons(prediction.neuron_pushes)
    return [End.EMBEDDING, *arch.heads(), *arch.mlps(), *neurons]


def _rises(
    prediction: Prediction, experiment: Experiment[Component]
) -> dict[Component, ByPosition]:
    """To first order, for the listed parts and the neurons for which it is largest."""
    parts = listed_parts(prediction)
    layers = list(prediction.trace.neurons)
    rises = list(experiment.first_order([*parts, *map(AllNeurons, layers)]))
    by_part = {part: rise.sum(-1) for part, rise in zip(parts, rises, strict=False)}
    by_layer = dict(zip(layers, rises[len(parts) :], strict=True))
    neurons = strongest_neurons({layer: rise.sum(0) for layer, rise in by_layer.items()})
    return by_part | {neuron: by_layer[neuron.layer][:, neuron.neuron] for neuron in neurons}


def _to_run(prediction: Prediction, estimates: dict[Component, float]) -> list[Component]:
    """Gradients are a poor guide to MLPs, so all of those are run."""
    arch = prediction.model.arch
    affordable = int(RUN_TOKENS / arch.size / len(prediction.ids))
    n_others = max(LEAST_RUNS, min(MOST_RUNS, affordable) - len(arch.mlps()))
    pushes = {part: prediction.push(part) for part in estimates}
    of_heads = {part: estimate for part, estimate in estimates.items() if isinstance(part, Head)}
    others = [part for part in strongest(estimates, pushes, of_heads) if not isinstance(part, Mlp)]
    return [*arch.mlps(), *others[:n_others]]


def ablations(prediction: Prediction, means: Means) -> dict[Component, Ablation]:
    if not prediction.model.arch.n_layers:
        return {}
    run = prediction.run
    experiment = Experiment(run, partial(means.ablation, run), prediction.metric)
    rises = _rises(prediction, experiment)
    falls = -experiment.change_for(torch.stack(list(rises.values())).sum(-1))
    estimates = dict(zip(rises, falls.tolist(), strict=True))
    exact = measured([experiment], _to_run(prediction, estimates), unit=-1)
    return {
        part: Ablation(
            exact[part].effect if part in exact else estimate, part in exact, rises[part]
        )
        for part, estimate in estimates.items()
    }
