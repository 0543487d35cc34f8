"""What a prediction depends on: how far it falls with each part's mean in place of its output.

One backward pass estimates that for every part. The strongest are then run.
"""

from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.prompts.reading import Reading
from qkov.circuits.components import Component, End, Head, Mlp, Neuron
from qkov.measures.mean_outputs import OUTPUT_SITES, MeanOutputs, outputs_of
from qkov.measures.resting import with_mean
from qkov.models.run.changes import Edit, editing, locate

# The runs of a text have so many tokens in all in GPT-2 small, and fewer in a larger model.
RUN_TOKENS = 2048
LEAST_RUNS = 9  # besides the MLPs
MOST_RUNS = 64
BATCH_TOKENS = 256  # a batch starts at its earliest part's layer, so a large one wastes work
NEURONS = 8  # that are listed for their pushes, and again for their effects

ByPosition = Float[Tensor, " pos"]


class Effect(NamedTuple):
    effect: float
    exact: bool
    by_position: ByPosition  # the estimated change in the answer's log-odds


def strongest_neurons(by_layer: dict[int, Float[Tensor, " d_mlp"]]) -> list[Neuron]:
    sizes = {
        Neuron(layer, neuron): abs(float(values[neuron]))
        for layer, values in by_layer.items()
        for neuron in values.abs().topk(min(NEURONS, len(values))).indices.tolist()
    }
    return sorted(sizes, key=sizes.__getitem__, reverse=True)[:NEURONS]


def listed_parts(reading: Reading) -> list[Component]:
    """Those that a reading lists before any effect is known."""
    arch = reading.model.arch
    neurons = strongest_neurons(reading.neuron_pushes)
    return [End.EMBEDDING, *arch.heads(), *arch.mlps(), *neurons]


def _estimates(reading: Reading, means: MeanOutputs) -> dict[Component, ByPosition]:
    """Of the log-odds, which stay nearer to a straight line than a probability does."""
    model = reading.model
    with torch.enable_grad():
        embedding = model.embed(reading.ids).requires_grad_()
        trace = model.trace_from(embedding, *OUTPUT_SITES, hooks=editing(reading.edits))
        outputs = outputs_of(model, trace)
        odds = reading.odds(model.logits(trace.final[-1]))
        slopes = torch.autograd.grad(odds, list(outputs.values()))
    rises = {
        place: (with_mean(model.arch.first, means.at(*place), output) - output).detach() * slope
        for (place, output), slope in zip(outputs.items(), slopes, strict=True)
    }

    def by_position(component: Component) -> ByPosition:
        site, layer, part = locate(model, component)
        own = rises[site, layer][part]
        return own if isinstance(component, Neuron) else own.sum(-1)

    of_neurons = {layer: rise.sum(0) for (site, layer), rise in rises.items() if site == "neurons"}
    components = [*listed_parts(reading), *strongest_neurons(of_neurons)]
    return {component: by_position(component) for component in components}


def _ablated_odds(reading: Reading, means: MeanOutputs, components: Sequence[Component]) -> Tensor:
    """One row of a batch for each, from the first layer that any of them changes."""
    model = reading.model
    ablations = [means.ablation(model, component) for component in components]
    by_row = [Edit(spot.in_row(row), change) for row, (spot, change) in enumerate(ablations)]
    first_layer = min(ablation.spot.layer for ablation in ablations)
    start = reading.trace.stream[first_layer] if first_layer else model.embed(reading.ids)
    hooks = editing([*reading.edits, *by_row])
    final = model.run_from(first_layer, start.expand(len(components), -1, -1), **hooks)
    return reading.odds(model.logits(final[:, -1]).double())


def _in_turn(*rankings: Iterable[Component]) -> list[Component]:
    """The best of each ranking, then the second best of each, and so on."""
    merged = chain.from_iterable(zip_longest(*rankings))
    return [component for component in dict.fromkeys(merged) if component is not None]


def _to_run(reading: Reading, estimated: dict[Component, float]) -> list[Component]:
    """Gradients are a poor guide to MLPs, so all of those are run."""
    arch = reading.model.arch
    affordable = int(RUN_TOKENS / arch.size / len(reading.ids))
    by_estimate = sorted(estimated, key=lambda part: -abs(estimated[part]))
    by_push = sorted(estimated, key=lambda part: -abs(reading.push(part)))
    heads = [part for part in by_estimate if isinstance(part, Head)]
    n_others = max(LEAST_RUNS, min(MOST_RUNS, affordable) - len(arch.mlps()))
    others = [part for part in _in_turn(by_estimate, by_push, heads) if not isinstance(part, Mlp)]
    return [*arch.mlps(), *others[:n_others]]


def effects(reading: Reading, means: MeanOutputs) -> dict[Component, Effect]:
    model = reading.model
    if not model.arch.n_layers:
        return {}
    estimates = _estimates(reading, means)
    rises = torch.stack(list(estimates.values())).sum(-1)
    falls = reading.fall(reading.odds(reading.logits) + rises)
    estimated = dict(zip(estimates, falls.tolist(), strict=True))

    to_run = sorted(_to_run(reading, estimated), key=lambda part: locate(model, part).layer)
    together = max(1, BATCH_TOKENS // len(reading.ids))
    exact: dict[Component, float] = {}
    for start in range(0, len(to_run), together):
        batch = to_run[start : start + together]
        falls = reading.fall(_ablated_odds(reading, means, batch))
        exact.update(zip(batch, falls.tolist(), strict=True))
    return {
        component: Effect(fall, component in exact, estimates[component])
        for component, fall in (estimated | exact).items()
    }
