"""A row for each part of the model: its push and its effect, and what it reads and writes."""

from collections.abc import Iterator, Mapping

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.prompts.effects import Ablation, listed_parts
from qkov.analyses.prompts.prediction import Prediction
from qkov.analyses.prompts.schema import PARTS
from qkov.circuits.components import Component, End, Head, Mlp, Neuron, Resid
from qkov.engine.decomposition import BIASES
from qkov.engine.readout import NOTHING, tokens_along

KINDS = {End: "embedding", Head: "head", Mlp: "mlp", Neuron: "neuron", Resid: "stream"}
LEAST_PUSH = 0.02  # in logits, before a part's tokens are worth looking up
MOST_LOOKED_UP = 48

Row = dict[str, object]
Direction = Float[Tensor, " d_model"]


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
    attention = prediction.trace.pattern[head.layer][head.head, position]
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
    value = prediction.trace.value[head.layer][head.head, source]
    return row, value @ prediction.model.weights.W_O[head]


def _neuron_row(
    prediction: Prediction, neuron: Neuron, position: int
) -> tuple[Row, Direction | None]:
    """With what it writes, if it acts on the last token."""
    model = prediction.model
    activation = prediction.trace.neurons[neuron.layer][position, neuron.neuron]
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
        prediction.model, [directions[part] for part in strongest], [prediction.answer], read
    )
    written = dict(zip(strongest, tokens, strict=True))
    blank = dict.fromkeys(PARTS.columns) | NOTHING._asdict()
    for part, row in rows.items():
        yield blank | row | written.get(part, NOTHING)._asdict()
    for other, push in prediction.pushes.parts.items():
        if other not in rows:  # the biases, and what an edit of a stream adds
            kind = KINDS.get(type(other), BIASES)
            yield blank | {"component": str(other), "kind": kind, "push": push, "exact": False}
