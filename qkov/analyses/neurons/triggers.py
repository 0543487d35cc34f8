"""Short texts that make a neuron fire wherever they stand.

A candidate is the last few tokens of a strong passage, or is made from the neuron's tables. It is
put after several other passages, and *fires* if the neuron's median activation on its last token is
above both its 99th percentile and 0.3.
"""

from collections.abc import Collection, Sequence
from typing import Any

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.neurons.rows import NeuronTables
from qkov.analyses.neurons.survey import Survey
from qkov.circuits.components import Neuron
from qkov.engine.edits import locate
from qkov.engine.run import ModelRun
from qkov.measures.corpus import evenly_spread
from qkov.measures.neurons import FIRING, TABLES, TRUSTED
from qkov.models.run.cache import KVCache
from qkov.models.run.model import Model

LONGEST = 4  # tokens of a candidate
CONTEXTS = 5
CONTEXT_TOKENS = 24
FROM_THE_TABLE = 3  # top tokens, each of which is a candidate by itself

Candidate = tuple[int, ...]


class Contexts:
    """The starts of some of a survey's windows, run once, for candidates to be put after."""

    def __init__(self, model: Model, survey: Survey, avoided: Collection[int] = ()) -> None:
        windows = [one for one in range(len(survey.ids)) if one not in avoided] or [0]
        chosen = [windows[place] for place in evenly_spread(len(windows), CONTEXTS)]
        self.model = model
        self.count = len(chosen)
        self.length = min(CONTEXT_TOKENS, survey.ids.shape[1] - LONGEST)
        self.recording = model.record(survey.ids[chosen, : self.length + LONGEST], "key", "value")

    def followed_by(self, candidates: Sequence[Candidate]) -> ModelRun:
        """A run of [candidate, context, position]. A short candidate is padded at its end."""
        longest = max(map(len, candidates))
        padded = torch.tensor([[*one, *[0] * (longest - len(one))] for one in candidates])
        return ModelRun(
            self.model,
            padded[:, None].expand(-1, self.count, -1),
            sites=(),
            cached_positions=self.length + torch.arange(longest),
            cache=KVCache(self.recording.key, self.recording.value),
        )


def median_activations(
    run: ModelRun, neuron: Neuron, candidates: Sequence[Candidate]
) -> Float[Tensor, " candidate"]:
    (activations,) = run.read([locate(run.model, neuron)])
    last = [len(one) - 1 for one in candidates]
    return activations[torch.arange(len(last)), :, last, 0].median(1).values


def fires(survey: Survey, neuron: Neuron, activations: Tensor) -> Tensor:
    own = survey.layers[neuron.layer]
    sign = own.sign[neuron.neuron]
    return sign * activations > (sign * own.high[neuron.neuron]).clamp(min=FIRING)


def _from_tables(tables: NeuronTables, neuron: Neuron) -> list[Candidate]:
    if tables.survey.layers[neuron.layer].trust[neuron.neuron] < TRUSTED:
        return []
    reads = list(tables.reads(neuron.layer, [neuron.neuron], FROM_THE_TABLE).values())
    tokens, previous, earlier = (top.ids[0].tolist() for top in reads[: len(TABLES)])
    phrases = [(previous[0], tokens[0]), (earlier[0], previous[0], tokens[0])]
    return [*((token,) for token in tokens), *phrases]


def trigger_rows(tables: NeuronTables, neuron: Neuron) -> pd.DataFrame:
    """The best first: those that fire, and of those real text, and then the shortest."""
    model, survey = tables.model, tables.survey
    own = survey.layers[neuron.layer]
    places = own.places[neuron.neuron].tolist()
    origins = dict.fromkeys(_from_tables(tables, neuron), "tables")
    for window, position in places:
        for start in range(max(1, position + 1 - LONGEST), position + 1):
            origins[tuple(survey.ids[window, start : position + 1].tolist())] = "passage"
    candidates = list(origins)
    run = Contexts(model, survey, avoided={window for window, _ in places}).followed_by(candidates)
    activations = median_activations(run, neuron, candidates)

    labels = model.vocabulary.labels
    tokens = [[labels[token] for token in one] for one in candidates]
    rows = pd.DataFrame(
        {
            "text": list(map("".join, tokens)),
            "token_ids": list(map(list, candidates)),
            "activation": activations.tolist(),
            "fires": fires(survey, neuron, activations).tolist(),
            "tokens": tokens,
            "origin": origins.values(),
        }
    )
    sign = float(own.sign[neuron.neuron])

    def order(row: Any) -> tuple[object, ...]:
        if row["fires"]:
            return 0, row["origin"] == "tables", len(row["tokens"]), -sign * row["activation"]
        return 1, False, 0, -sign * row["activation"]

    best_first = sorted(rows.index, key=lambda place: order(rows.loc[place]))
    return rows.loc[best_first].reset_index(drop=True)
