"""The few neurons that carry each MLP of a graph.

1. Every neuron's direct part of the gap is computed, and its total effect is estimated.
2. Each MLP's strongest by either measure are listed, each with the place where it matters most.
3. The strongest of those are patched.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.graph.nodes import ByPlace, Place, at_place
from qkov.analyses.patching.batch import PatchBatch
from qkov.analyses.patching.measure import Measurements
from qkov.circuits.components import End, Mlp, Neuron, Node
from qkov.engine.baselines import taken_from
from qkov.engine.decomposition import Decomposition
from qkov.engine.edits import Edit, locate
from qkov.engine.effects import strongest
from qkov.engine.line import mean_gradient, midpoints
from qkov.engine.readout import NOTHING, written_tokens
from qkov.engine.run import ModelRun
from qkov.models.run.shapes import Neurons

LINE_STEPS = 3  # on the way from the contrast's embedding to the text's
MOST_RUN = 16  # neurons in a task
LEAST_DIRECT = 0.01  # of the gap, before a neuron's tokens mean anything

PerNeuron = Float[Tensor, " d_mlp"]


@lru_cache(maxsize=1)
def _with_neurons(batch: PatchBatch) -> tuple[ModelRun, ModelRun]:
    """The runs on the text and on the contrast again, since a batch keeps no neurons."""
    return replace(batch.text, sites=("neurons",)), replace(batch.contrast, sites=("neurons",))


def _direct_gains(batch: PatchBatch, layers: list[int]) -> dict[int, Float[Tensor, "row 1 d_mlp"]]:
    """Each neuron's change along the lead's mean gradient between the two final streams."""
    text, contrast = (Decomposition(batch.model, run.recording) for run in _with_neurons(batch))
    direction = mean_gradient(
        batch.lead, contrast.recording.final[:, -1:], text.recording.final[:, -1:]
    )
    return {
        layer: text.neuron_pushes(layer, direction) - contrast.neuron_pushes(layer, direction)
        for layer in layers
    }


def _estimates(batch: PatchBatch, layers: list[int]) -> dict[int, Neurons]:
    """What each neuron's change adds to each row's lead, at each position.

    Gradients at one end alone mislead, so they are averaged on the way from contrast to text.
    """
    text, contrast = _with_neurons(batch)
    sums = dict.fromkeys(layers, torch.zeros(()))
    for share in midpoints(LINE_STEPS):
        between = contrast.embedding.lerp(text.embedding, share)
        start = Edit(locate(batch.model, End.EMBEDDING), (between - contrast.embedding).add)
        gradients = contrast.gradients(batch.lead, "neurons", edits=[start])
        sums = {layer: sums[layer] + gradients["neurons", layer].gradient for layer in layers}
    changes = {
        layer: text.recording.neurons[layer] - contrast.recording.neurons[layer] for layer in layers
    }
    return {layer: changes[layer] * sums[layer] / LINE_STEPS for layer in layers}


def _columns(measured: Measurements, layers: list[int]) -> dict[int, dict[str, PerNeuron]]:
    """`direct` and an estimate of `total`, for every neuron of these layers."""
    sums = dict.fromkeys(layers, torch.zeros(()))
    for batch in measured.batches:
        direct = _direct_gains(batch, layers)
        for layer, total in _estimates(batch, layers).items():
            sums[layer] = sums[layer] + torch.stack([direct[layer].sum((0, 1)), total.sum((0, 1))])
    summed_gap = measured.gap * len(measured.rows)
    return {
        layer: {"direct": direct / summed_gap, "total": total / summed_gap}
        for layer, (direct, total) in sums.items()
    }


def _places(measured: Measurements, neurons: list[Neuron]) -> dict[Neuron, Place]:
    """Where each neuron matters most, which need not be where its MLP does."""
    example = measured.rows[0]
    by_place = {neuron: ByPlace(example) for neuron in neurons}
    for batch in measured.batches:
        estimates = _estimates(batch, sorted({neuron.layer for neuron in neurons}))
        for neuron in neurons:
            sizes = estimates[neuron.layer][..., neuron.neuron].abs()
            by_place[neuron].add_tails(batch.rows, sizes.tolist())
    return {neuron: by_place[neuron].strongest_in_tail() for neuron in neurons}


def _where_they_act(
    measured: Measurements, neurons: list[Neuron]
) -> dict[Neuron, dict[str, object]]:
    """Each neuron's place, and its mean activations there."""
    places = _places(measured, neurons)
    seen: dict[Neuron, list[Tensor]] = {neuron: [] for neuron in neurons}
    for batch in measured.batches:
        sides = [run.recording.neurons for run in _with_neurons(batch)]
        for neuron, place in places.items():
            both = torch.stack([side[neuron.layer][..., neuron.neuron] for side in sides], dim=-1)
            seen[neuron].append(both[at_place(batch.rows, batch.positions, place.name)])
    rows: dict[Neuron, dict[str, object]] = {}
    for neuron, place in places.items():
        on_text, on_contrast = torch.cat(seen[neuron]).mean(0).tolist()
        rows[neuron] = {
            "position": place.position,
            "position_name": place.name,
            "on_text": on_text,
            "on_contrast": on_contrast,
        }
    return rows


def _neuron_patch(batch: PatchBatch, neuron: Neuron) -> Edit:
    text, _ = _with_neurons(batch)
    return taken_from(text, neuron)


def _listed(columns: dict[str, PerNeuron], count: int) -> list[int]:
    """An MLP's strongest neurons by either measure, in the order of their direct parts."""
    count = min(count, len(columns["direct"]))
    chosen = torch.cat([columns[name].abs().topk(count).indices for name in ("direct", "total")])
    chosen = chosen.unique()
    order: list[int] = chosen[columns["direct"][chosen].abs().argsort(descending=True)].tolist()
    return order


def neuron_rows(
    measured: Measurements, nodes: Iterable[Node], count: int
) -> Iterator[dict[str, Any]]:
    mlps = [node.layer for node in nodes if isinstance(node, Mlp)]
    layers = list(filter(measured.model.mlps.n_neurons, mlps))
    if not layers or not count:
        return
    values = {
        Neuron(layer, neuron): {name: float(column[neuron]) for name, column in columns.items()}
        for layer, columns in _columns(measured, layers).items()
        for neuron in _listed(columns, count)
    }

    sizes = {neuron: max(map(abs, own.values())) for neuron, own in values.items()}
    exact = measured.patched("neurons", strongest(sizes)[:MOST_RUN], _neuron_patch)
    places = _where_they_act(measured, list(values))
    _with_neurons.cache_clear()
    for neuron, effect in exact.items():
        values[neuron]["total"] = effect.effect
    direct = [neuron for neuron, own in values.items() if abs(own["direct"]) >= LEAST_DIRECT]
    tokens = written_tokens(measured.model, direct, measured.rows[0].answer)
    for neuron, own in values.items():
        written = tokens.get(neuron, NOTHING)
        yield {
            **vars(neuron),
            **own,
            **places[neuron],
            "exact": neuron in exact,
            **written._asdict(),
        }
