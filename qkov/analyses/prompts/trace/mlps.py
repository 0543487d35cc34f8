"""The MLPs and neurons that a word acts through.

Each, at one position, is taken from the replacements' runs into the text's. Gradients choose the
strongest, and those are run.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from qkov.analyses.prompts.trace.text import Texts, TracedText
from qkov.analyses.prompts.trace.words import Word
from qkov.circuits.components import AllNeurons, Mlp, Neuron
from qkov.engine.baselines import taken_from
from qkov.engine.edits import Edit, locate
from qkov.engine.effects import Experiment, measured, strongest
from qkov.engine.readout import NOTHING, written_tokens
from qkov.engine.run import JOINING_SITES, ModelRun

LISTED = 6  # MLPs, and as many neurons
RUN_TOKENS = 3000  # past which only the strongest of each kind are run
LEAST_RUNS = 2
ALWAYS_RUN = 4
WORTH_RUNNING = 0.04  # of the drop: the estimate from which any other is run


class Placed(NamedTuple):
    component: Mlp | Neuron
    position: int


def _largest(values: Tensor) -> Iterator[tuple[list[int], float]]:
    """The indices and values of the entries that are largest in size."""
    for place in values.abs().flatten().topk(min(LISTED, values.numel())).indices:
        indices = torch.unravel_index(place, values.shape)
        yield list(map(int, indices)), float(values[indices])


def _estimates(own: ModelRun, replaced: ModelRun, text: TracedText) -> dict[Placed, float]:
    """Of the rise in the metric, for each layer's strongest."""

    def to_mean(part: Mlp | AllNeurons) -> Edit:
        site, layer, _ = spot = locate(text.model, part)
        return Edit(spot, lambda _: replaced.recording.at(site)[layer].mean(0))

    # The layers before a target's act on it, and its own is the target itself.
    layers = [
        layer for layer in replaced.recording.mlp if layer < text.n_layers - bool(text.target)
    ]
    parts: list[Mlp | AllNeurons] = [*map(Mlp, layers)]
    parts += [AllNeurons(layer) for layer in layers if layer in replaced.recording.neurons]
    rises = Experiment(own, to_mean, text.metric).first_order(parts) if parts else []
    positions = own.positions.tolist()
    estimates = {}
    for part, (rise,) in zip(parts, rises, strict=True):
        is_mlp = isinstance(part, Mlp)
        for (place, neuron), size in _largest(rise.sum(-1, keepdim=True) if is_mlp else rise):
            component = Mlp(part.layer) if is_mlp else Neuron(part.layer, neuron)
            estimates[Placed(component, positions[place])] = size
    return estimates


def _strongest_of(kind: type, estimates: Mapping[Placed, float]) -> dict[Placed, float]:
    ranked = [one for one in strongest(estimates) if isinstance(one.component, kind)]
    return {one: estimates[one] for one in ranked[:LISTED]}


def _taken(replaced: ModelRun, placed: Placed) -> Edit:
    return taken_from(replaced, placed.component).only_where(replaced.positions == placed.position)


def mlp_rows(
    text: TracedText, word: Word, texts: Texts, drop: float
) -> tuple[list[dict[str, object]], list[dict[str, object]]]:
    """Those of the MLPs, and of the neurons. `texts` have the replacements."""
    positions = text.positions_from(word.start)
    replaced = text.run_to_metric(texts, positions, "mlp", "neurons")
    own = text.run_to_metric(text.tokens, positions, "neurons")
    estimates = _estimates(own, replaced, text)
    mlps, neurons = (_strongest_of(kind, estimates) for kind in (Mlp, Neuron))
    n_runs = max(LEAST_RUNS, RUN_TOKENS // replaced.ids.numel())
    on_text = text.run_to_metric(text.tokens.expand_as(texts), positions, *JOINING_SITES)
    experiment = Experiment(on_text, partial(_taken, replaced), text.metric)
    in_turn = strongest(mlps, neurons)[:n_runs]
    large = [
        one for one in in_turn[ALWAYS_RUN:] if abs(estimates[one]) >= WORTH_RUNNING * abs(drop)
    ]
    exact = measured([experiment], in_turn[:ALWAYS_RUN] + large)

    def row(placed: Placed) -> dict[str, object]:
        rise = exact[placed].effect if placed in exact else estimates[placed]
        where = {"component": str(placed.component), "position": placed.position}
        return where | {"share": -rise / drop, "exact": placed in exact}

    last = len(text.ids) - 1
    writers = [
        one for one, at in neurons if isinstance(one, Neuron) and at == last and text.answers
    ]
    written = written_tokens(text.model, writers, text.answers)

    def neuron_row(placed: Placed) -> dict[str, object]:
        neuron, position = placed
        assert isinstance(neuron, Neuron)
        on_text, on_replacements = (
            float(run.recording.neurons[neuron.layer][:, position - last - 1, neuron.neuron].mean())
            for run in (own, replaced)
        )
        tokens = written[neuron] if position == last and neuron in written else NOTHING
        activations = {"activation": on_text, "replaced_activation": on_replacements}
        return row(placed) | activations | tokens._asdict()

    return list(map(row, mlps)), list(map(neuron_row, neurons))
