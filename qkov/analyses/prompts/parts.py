"""A row for each part of the model: its push and its effect, and what it reads and writes.

1. One backward pass estimates how far the prediction falls with each part's mean in its place.
2. Every MLP and the strongest other parts are then ablated for real.
3. Where a head or a neuron pushes, the top tokens of what it writes are looked up.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.prompts.prediction import Prediction
from qkov.analyses.prompts.schema import PARTS
from qkov.circuits.components import AllNeurons, Component, End, Head, Mlp, Neuron, Resid
from qkov.engine.baselines import Means
from qkov.engine.decomposition import BIASES
from qkov.engine.effects import Experiment, measured, strongest
from qkov.engine.readout import NOTHING, tokens_along

# The runs of a text have so many tokens in all in GPT-2 small, and fewer in a larger model.
RUN_TOKENS = 2048
LEAST_RUNS = 9  # besides the MLPs
MOST_RUNS = 64
NEURONS = 8  # that are listed for their pushes, and again for their effects

ByPosition = Float[Tensor, " pos"]
KINDS = {End: "embedding", Head: "head", Mlp: "mlp", Neuron: "neuron", Resid: "stream"}
LEAST_PUSH = 0.02  # in logits, before a part's tokens are worth looking up
MOST_LOOKED_UP = 48

Row = dict[str, object]
Direction = Float[Tensor, " d_model"]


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
    layers = list(prediction.recording.neurons)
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
    of_heads: dict[Component, float] = {
        part: estimate for part, estimate in estimates.items() if isinstance(part, Head)
    }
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


def _position(prediction: Prediction, part: Component, effect: Ablation | None) -> int:
    """Where a part's output matters most. Only at the last token does it push."""
    if effect is None:
        return len(prediction.ids) - 1
    sizes = effect.by_position.abs()
    sizes[-1] = max(float(sizes[-1]), abs(prediction.push(part)))
    return int(sizes.argmax())


def _head_row(prediction: Prediction, head: Head, position: int) -> tuple[Row, Direction | None]:
    """With what it writes for its source, if it stands on the last token.

    The source is the token that it pushes most through there, and elsewhere reads most.
    """
    attention = prediction.recording.pattern[head.layer][head.head, position]
    is_last = position == len(prediction.ids) - 1
    through = prediction.pushes.by_source[head]
    claims = through * through.sum().sign() if is_last else attention
    is_source = prediction.is_source & (attention > 0)
    if not is_source.any():
        return {}, None
    source = int(claims.masked_fill(~is_source, -torch.inf).argmax())
    row: Row = {"source": source, "attention": float(attention[source])}
    if not is_last or abs(through[source]) < LEAST_PUSH:
        return row, None
    value = prediction.recording.value[head.layer][head.head, source]
    return row, value @ prediction.model.weights.W_O[head]


def _neuron_row(
    prediction: Prediction, neuron: Neuron, position: int
) -> tuple[Row, Direction | None]:
    """With what it writes, if it acts on the last token."""
    model = prediction.model
    activation = prediction.recording.neurons[neuron.layer][position, neuron.neuron]
    row: Row = {"activation": float(activation)}
    if position < len(prediction.ids) - 1 or abs(prediction.push(neuron)) < LEAST_PUSH:
        return row, None
    return row, activation * model.mlps.output_vectors(neuron.layer, [neuron.neuron])[0]


def part_rows(prediction: Prediction, effects: Mapping[Component, Ablation]) -> Iterator[Row]:
    """`effects` may be empty, for a first look."""
    rows: dict[Component, Row] = {}
    directions: dict[Component, Direction] = {}
    for part in effects or listed_parts(prediction):
        effect = effects.get(part)
        position = _position(prediction, part, effect)
        own: Row = {}
        direction = None
        if isinstance(part, Head):
            own, direction = _head_row(prediction, part, position)
        elif isinstance(part, Neuron):
            own, direction = _neuron_row(prediction, part, position)
        if direction is not None:
            directions[part] = direction
        rows[part] = own | {
            "component": str(part),
            "kind": KINDS[type(part)],
            "position": position if isinstance(part, Head | Neuron) else None,
            "push": prediction.push(part),
            "effect": effect.effect if effect else None,
            "exact": bool(effect and effect.exact),
        }

    strongest = sorted(directions, key=lambda part: -abs(prediction.push(part)))[:MOST_LOOKED_UP]
    sources = [rows[part].get("source") for part in strongest]
    read = [prediction.ids[source] if isinstance(source, int) else None for source in sources]
    tokens = tokens_along(
        prediction.model, [directions[part] for part in strongest], prediction.answers, read
    )
    written = dict(zip(strongest, tokens, strict=True))
    blank = dict.fromkeys(PARTS.columns) | NOTHING._asdict()
    for part, row in rows.items():
        yield blank | row | written.get(part, NOTHING)._asdict()
    for other, push in prediction.pushes.parts.items():
        if other not in rows:  # the biases, and what an edit of a stream adds
            kind = KINDS.get(type(other), BIASES)
            yield blank | {"component": str(other), "kind": kind, "push": push, "exact": False}
