"""A row for each part of the model: its push and its effect, and what it reads and writes."""

from collections.abc import Iterator, Mapping

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.prompts.effects import Effect, listed_parts
from qkov.analyses.prompts.reading import Reading
from qkov.analyses.prompts.schema import PARTS
from qkov.circuits.components import Component, End, Head, Mlp, Neuron
from qkov.measures.mean_outputs import outputs_of
from qkov.measures.written import NOTHING, tokens_along

KINDS = {End: "embedding", Head: "head", Mlp: "mlp", Neuron: "neuron"}
LEAST_PUSH = 0.02  # in logits, before a part's tokens are worth looking up
MOST_LOOKED_UP = 48

Row = dict[str, object]
Direction = Float[Tensor, " d_model"]


def _position(reading: Reading, part: Component, effect: Effect | None) -> int:
    """Where a part's output matters most. Only at the last token does it push."""
    if effect is None:
        return len(reading.ids) - 1
    sizes = effect.by_position.abs()
    sizes[-1] = max(float(sizes[-1]), abs(reading.push(part)))
    return int(sizes.argmax())


def _head_row(reading: Reading, head: Head, position: int) -> tuple[Row, Direction | None]:
    """With what it writes for its source, if it stands on the last token.

    The source is the token that it pushes most through there, and elsewhere reads most.
    """
    attention = reading.trace.pattern[head.layer][head.head, position]
    is_last = position == len(reading.ids) - 1
    through = reading.pushes.heads[head]
    claims = through * through.sum().sign() if is_last else attention
    is_source = reading.is_source & (attention > 0)
    if not is_source.any():
        return {}, None
    source = int(claims.masked_fill(~is_source, -torch.inf).argmax())
    row: Row = {"source": source, "attention": float(attention[source])}
    if not is_last or abs(through[source]) < LEAST_PUSH:
        return row, None
    value = reading.trace.value[head.layer][head.head, source]
    return row, value @ reading.model.weights.W_O[head]


def _neuron_row(reading: Reading, neuron: Neuron, position: int) -> tuple[Row, Direction | None]:
    """With what it writes, if it acts on the last token."""
    model = reading.model
    activation = outputs_of(model, reading.trace)["neurons", neuron.layer][position, neuron.neuron]
    row: Row = {"activation": float(activation)}
    if position < len(reading.ids) - 1 or abs(reading.push(neuron)) < LEAST_PUSH:
        return row, None
    return row, activation * model.mlps.output_vectors(neuron.layer, [neuron.neuron])[0]


def part_rows(reading: Reading, effects: Mapping[Component, Effect]) -> Iterator[Row]:
    """`effects` may be empty, for a first look."""
    rows: dict[Component, Row] = {}
    directions: dict[Component, Direction] = {}
    for part in effects or listed_parts(reading):
        effect = effects.get(part)
        position = _position(reading, part, effect)
        own: Row = {}
        direction = None
        if isinstance(part, Head):
            own, direction = _head_row(reading, part, position)
        elif isinstance(part, Neuron):
            own, direction = _neuron_row(reading, part, position)
        if direction is not None:
            directions[part] = direction
        rows[part] = own | {
            "component": str(part),
            "kind": KINDS[type(part)],
            "position": position if isinstance(part, Head | Neuron) else None,
            "push": reading.push(part),
            "effect": effect.effect if effect else None,
            "exact": bool(effect and effect.exact),
        }

    strongest = sorted(directions, key=lambda part: -abs(reading.push(part)))[:MOST_LOOKED_UP]
    sources = [rows[part].get("source") for part in strongest]
    read = [reading.ids[source] if isinstance(source, int) else None for source in sources]
    tokens = tokens_along(
        reading.model, [directions[part] for part in strongest], [reading.answer], read
    )
    written = dict(zip(strongest, tokens, strict=True))
    blank = dict.fromkeys(PARTS.columns) | NOTHING._asdict()
    for part, row in rows.items():
        yield blank | row | written.get(part, NOTHING)._asdict()
    biases = {"component": "biases", "kind": "biases", "push": reading.pushes.bias, "exact": False}
    yield blank | biases
