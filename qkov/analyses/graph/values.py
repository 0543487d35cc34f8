"""A task's neurons, for each value of the slot that changes: a year, say, or a name."""

from collections.abc import Mapping, Sequence

import pandas as pd

from qkov.analyses.graph.nodes import named_places
from qkov.analyses.patching.batch import padded
from qkov.circuits.components import Neuron
from qkov.engine.edits import locate
from qkov.engine.run import TRIAL_TOKENS, ModelRun
from qkov.inputs.tasks import Row
from qkov.models.run.model import Model

MOST_CONTRASTS = 16  # they often all have one value


def value_rows(
    model: Model, rows: Sequence[Row], places: Mapping[Neuron, str]
) -> list[dict[str, object]]:
    """`places` names where each neuron matters most."""
    if not places:
        return []
    labels = model.vocabulary.labels
    sides = [(row, row.text, row.contrast) for row in rows]
    sides += [(row, row.contrast, row.text) for row in rows[:MOST_CONTRASTS]]
    sides = list({tuple(side[1]): side for side in reversed(sides)}.values())
    spots = [locate(model, neuron) for neuron in places]
    size = max(1, TRIAL_TOKENS // max(len(row.text) for row in rows))
    seen = []
    for batch in (sides[start : start + size] for start in range(0, len(sides), size)):
        read = ModelRun(model, padded([own for _, own, _ in batch])).read(spots)
        by_neuron = dict(zip(places, (values[..., 0].tolist() for values in read), strict=True))
        for number, (row, own, other) in enumerate(batch):
            value = "".join(
                labels[one] for one, theirs in zip(own, other, strict=True) if one != theirs
            )
            named = named_places(row)
            seen += [
                (neuron.layer, neuron.neuron, value, by_neuron[neuron][number][named[place]])
                for neuron, place in places.items()
                if place in named
            ]
    keys = ["layer", "neuron", "value"]
    by_value = pd.DataFrame(seen, columns=[*keys, "activation"]).groupby(keys, as_index=False)
    means = by_value.agg(activation=("activation", "mean"), texts=("activation", "size"))
    return [{str(key): cell for key, cell in row.items()} for row in means.to_dict("records")]
