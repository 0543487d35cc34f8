"""The few neurons that carry each MLP of a graph."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.graph.places import ByPlace, Place, at_place
from qkov.analyses.patching.batch import PatchBatch
from qkov.analyses.patching.lead import LINE_STEPS
from qkov.analyses.patching.measure import Measurements
from qkov.circuits.components import Mlp, Neuron, Node
from qkov.measures.written import NOTHING, written_tokens
from qkov.models.run.hooks import Trace
from qkov.models.run.model import Model
from qkov.models.run.shapes import Neurons, Stream

SHARES = (1 / 6, 1 / 2, 5 / 6)  # of the way from the contrast's embedding to the text's
MOST_RUN = 16  # neurons in a task
LEAST_DIRECT = 0.01  # of the gap, before a neuron's tokens mean anything

PerNeuron = Float[Tensor, " d_mlp"]


def _activations(batch: PatchBatch, embedding: Stream) -> tuple[dict[int, Neurons], Trace]:
    """By layer, and the run that they are from."""
    trace = batch.trace_from(embedding, "neurons")
    mlps = batch.model.mlps
    layers = [layer for layer in range(batch.model.arch.n_layers) if mlps.n_neurons(layer)]
    return dict(zip(layers, trace.neurons, strict=True)), trace


@lru_cache(maxsize=1)
def _on_both(batch: PatchBatch) -> tuple[dict[int, Neurons], dict[int, Neurons]]:
    on_text, _ = _activations(batch, batch.text.embedding)
    on_contrast, _ = _activations(batch, batch.contrast.embedding)
    return on_text, on_contrast


def _final_slope(batch: PatchBatch) -> Float[Tensor, "row d_model"]:
    """The lead's, averaged on the line from one final stream to the other.

    What all parts move the stream by along it sums to the gap.
    """
    shares = (torch.arange(LINE_STEPS) + 0.5) / LINE_STEPS
    line = batch.contrast.final[:, -1:].lerp(batch.text.final[:, -1:], shares[:, None, None, None])
    with torch.enable_grad():
        (slopes,) = torch.autograd.grad(batch.lead(line.requires_grad_()).sum(), line)
    return slopes.mean(0).squeeze(1)


def _pushes(model: Model, layer: int, activations: Neurons, slope: Tensor) -> PerNeuron:
    """On the lead, summed over the rows."""
    at_last = activations[:, -1]
    for_one = slope @ model.mlps.output_vectors(layer).T
    return (at_last / model.mlps.output_scale(layer, at_last) * for_one).sum(0)


def _mean_slopes(batch: PatchBatch, layers: list[int]) -> dict[int, Neurons]:
    """The lead's, on the way from contrast to text. At one end alone they mislead."""
    slopes = []
    for share in SHARES:
        with torch.enable_grad():
            embedding = batch.contrast.embedding.lerp(batch.text.embedding, share).requires_grad_()
            activations, run = _activations(batch, embedding)
            wanted = [activations[layer] for layer in layers]
            slopes.append(torch.autograd.grad(batch.lead(run.final).sum(), wanted))
    return {
        layer: torch.stack(of_layer).mean(0)
        for layer, of_layer in zip(layers, zip(*slopes, strict=True), strict=True)
    }


def _estimates(batch: PatchBatch, layers: list[int]) -> dict[int, Neurons]:
    """What each neuron's change adds to each row's lead, at each position."""
    on_text, on_contrast = _on_both(batch)
    slopes = _mean_slopes(batch, layers)
    return {layer: (on_text[layer] - on_contrast[layer]) * slopes[layer] for layer in layers}


def _columns(measured: Measurements, layers: list[int]) -> dict[int, dict[str, PerNeuron]]:
    """For every neuron of these layers. `total` is an estimate."""
    sums = {layer: torch.zeros(2, measured.model.mlps.n_neurons(layer)) for layer in layers}
    for batch in measured.batches:
        on_text, on_contrast = _on_both(batch)
        final_slope = _final_slope(batch)
        for layer, estimates in _estimates(batch, layers).items():
            direct = _pushes(batch.model, layer, on_text[layer], final_slope)
            direct -= _pushes(batch.model, layer, on_contrast[layer], final_slope)
            sums[layer] += torch.stack([direct, estimates.sum((0, 1))])
    summed_gap = measured.gap * len(measured.rows)
    return {
        layer: {"effect": direct / summed_gap, "total": total / summed_gap}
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
        sides = _on_both(batch)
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


def _output_change(batch: PatchBatch, neuron: Neuron) -> Stream:
    """How its MLP's output on the contrast moves, with this activation from the text."""
    on_text, on_contrast = _on_both(batch)
    patched = on_contrast[neuron.layer].clone()
    patched[..., neuron.neuron] = on_text[neuron.layer][..., neuron.neuron]
    output = batch.model.mlps.project_out(neuron.layer, patched)
    return output - batch.mlp_output(batch.contrast, neuron.layer)


def _strongest(columns: dict[str, PerNeuron], count: int) -> list[int]:
    """By either measure, in the order of their direct parts."""
    count = min(count, len(columns["effect"]))
    chosen = torch.cat([columns[name].abs().topk(count).indices for name in ("effect", "total")])
    chosen = chosen.unique()
    order: list[int] = chosen[columns["effect"][chosen].abs().argsort(descending=True)].tolist()
    return order


def neuron_rows(
    measured: Measurements, nodes: Iterable[Node], count: int
) -> Iterator[dict[str, object]]:
    mlps = [node.layer for node in nodes if isinstance(node, Mlp)]
    layers = list(filter(measured.model.mlps.n_neurons, mlps))
    if not layers or not count:
        return
    values = {
        Neuron(layer, neuron): {name: float(column[neuron]) for name, column in columns.items()}
        for layer, columns in _columns(measured, layers).items()
        for neuron in _strongest(columns, count)
    }

    def size(neuron: Neuron) -> float:
        return max(abs(values[neuron]["effect"]), abs(values[neuron]["total"]))

    to_run = sorted(values, key=size, reverse=True)[:MOST_RUN]
    exact = measured.run("neurons", {one: Mlp(one.layer) for one in to_run}, _output_change)
    places = _where_they_act(measured, list(values))
    _on_both.cache_clear()
    for neuron, effect in exact.items():
        values[neuron]["total"] = effect.effect
    direct = [neuron for neuron, own in values.items() if abs(own["effect"]) >= LEAST_DIRECT]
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
