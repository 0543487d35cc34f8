"""For every neuron: where it fires, what it reads and writes, and how far that describes it."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch

from qkov.analyses.neurons.described import Described
from qkov.analyses.neurons.examples import Candidate, candidates, example_rows
from qkov.analyses.neurons.params import NeuronsParams
from qkov.analyses.neurons.rows import NeuronTables
from qkov.analyses.neurons.schema import EXAMPLES, LAYERS, NEURONS, PASSAGES, READS, WRITES
from qkov.analyses.neurons.survey import Text
from qkov.measures.neurons import TRUSTED
from qkov.models.run.model import Model
from qkov.runtime.progress import progress
from qkov.store.table import Rows

WRITTEN_HELD_OUT_EVERY = 6


def described_text(windows: pd.DataFrame) -> Text:
    """From describe/windows. Some of what the model wrote is held out too, to steady the trust."""
    ids = windows.pivot(index="window", columns="position", values="token_id")
    parts = windows.groupby("window")["part"].first()
    is_spared = (parts == "written") & (parts.index % WRITTEN_HELD_OUT_EVERY == 0)
    is_held_out = (parts == "held out") | is_spared
    return Text(torch.tensor(ids.to_numpy(np.int64)), torch.tensor(is_held_out.to_numpy(bool)))


def reason_to_skip(model: Model, text: Text, n_layers: int) -> str:
    """Empty if there is none."""
    if not any(map(model.mlps.n_neurons, range(model.arch.n_layers))):
        return "This model has no neurons to describe."
    if not n_layers:
        return "Neurons are not described, since neurons.layers is 0."
    return "" if len(text.ids) else "Neurons are not described: `describe` had too little text."


def analyse(tables: NeuronTables, params: NeuronsParams, problem: str) -> Iterator[Rows]:
    survey = tables.survey
    yield LAYERS.rows(problem=problem, tokens=survey.ids.numel())
    for table in (NEURONS, PASSAGES, READS, WRITES):
        yield table.rows()  # so that each is written, even with no neurons
    tried: list[Candidate] = []
    for layer, own in (
        progress("neurons: tables", survey.layers.items(), "layer") if survey.layers else ()
    ):
        described = Described.of(tables, layer, list(range(len(own.trust))), params.top_k)
        yield from described.rows()
        tried += candidates(tables, layer, next(iter(described.reads.values())), described.writes)
        summary = {
            "layer": layer,
            "neurons": len(own.trust),
            "median_trust": float(own.trust.median()),
            "trusted": float((own.trust >= TRUSTED).float().mean()),
            "writing": float(described.writes.is_clear.flatten(1).any(1).float().mean()),
        }
        yield LAYERS.rows([summary])
    yield EXAMPLES.rows(list(example_rows(tables, tried)))
