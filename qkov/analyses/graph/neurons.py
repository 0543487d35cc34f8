"""The few neurons that carry each MLP of a graph."""

from collections.abc import Iterator
from functools import lru_cache

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.graph.places import Place, named_places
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


def _at_place(batch: PatchBatch, place: Place) -> Float[Tensor, "row pos 1"]:
    """1 at that place of each row, if the row has it among its changed positions."""
    positions = torch.tensor([named_places(row).get(place.name, -1) for row in batch.rows])
    return (batch.positions == positions[:, None])[..., None].float()


def _columns(measured: Measurements, stands: dict[int, Place]) -> dict[int, dict[str, PerNeuron]]:
    """For every neuron of these layers. `total` is an estimate."""
    sums = {layer: torch.zeros(4, measured.model.mlps.n_neurons(layer)) for layer in stands}
    n_at_place = dict.fromkeys(stands, 0.0)
    for batch in measured.batches:
        on_text, on_contrast = _on_both(batch)
        slopes = _mean_slopes(batch, list(stands))
        final_slope = _final_slope(batch)
        for layer, place in stands.items():
            direct = _pushes(batch.model, layer, on_text[layer], final_slope)
            direct -= _pushes(batch.model, layer, on_contrast[layer], final_slope)
            total = ((on_text[layer] - on_contrast[layer]) * slopes[layer]).sum((0, 1))
            at_place = _at_place(batch, place)
            means = [(side[layer] * at_place).sum((0, 1)) for side in (on_text, on_contrast)]
            sums[layer] += torch.stack([direct, total, *means])
            n_at_place[layer] += float(at_place.sum())
    summed_gap = measured.gap * len(measured.rows)
    return {
        layer: {
            "effect": direct / summed_gap,
            "total": total / summed_gap,
            "on_text": text_sum / n_at_place[layer],
            "on_contrast": contrast_sum / n_at_place[layer],
        }
        for layer, (direct, total, text_sum, contrast_sum) in sums.items()
    }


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


def _with_neurons(model: Model, stands: dict[Node, Place]) -> dict[int, Place]:
    return {
        node.layer: place
        for node, place in stands.items()
        if isinstance(node, Mlp) and model.mlps.n_neurons(node.layer)
    }


def neuron_rows(
    measured: Measurements, stands: dict[Node, Place], count: int
) -> Iterator[dict[str, object]]:
    places = _with_neurons(measured.model, stands)
    if not places or not count:
        return
    values = {
        Neuron(layer, neuron): {name: float(column[neuron]) for name, column in columns.items()}
        for layer, columns in _columns(measured, places).items()
        for neuron in _strongest(columns, count)
    }

    def size(neuron: Neuron) -> float:
        return max(abs(values[neuron]["effect"]), abs(values[neuron]["total"]))

    to_run = sorted(values, key=size, reverse=True)[:MOST_RUN]
    exact = measured.run("neurons", {one: Mlp(one.layer) for one in to_run}, _output_change)
    _on_both.cache_clear()
    for neuron, effect in exact.items():
        values[neuron]["total"] = effect.effect
    direct = [neuron for neuron, own in values.items() if abs(own["effect"]) >= LEAST_DIRECT]
    in_task = {token for row in measured.rows for token in (*row.answer, *row.versus)}
    tokens = written_tokens(measured.model, direct, sorted(in_task))
    for neuron, own in values.items():
        written = tokens.get(neuron, NOTHING)
        yield {**vars(neuron), **own, "exact": neuron in exact, **written._asdict()}
