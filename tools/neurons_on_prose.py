"""python -m tools.neurons_on_prose FILE: judge this project's neurons on text of another kind.

The file has one story to a line. Nothing is fitted on it: the stored maps and triggers are tried.
"""

import random
from dataclasses import replace
from pathlib import Path

import torch
import typer

from qkov.analyses.neurons.rows import NeuronTables
from qkov.analyses.neurons.survey import (
    Correlation,
    Fit,
    Survey,
    add_fitted_activations,
    batches_of,
)
from qkov.analyses.neurons.triggers import Contexts, fires, median_activations, trigger_rows
from qkov.circuits.components import Neuron
from qkov.circuits.factors import Factors
from qkov.measures.neurons import SURVEY, TRUSTED
from qkov.models.run.model import Model
from qkov.models.run.shapes import Windows
from qkov.runtime.device import on_device
from qkov.runtime.errors import QkovError, plain_errors
from tools.other_prose import story_windows

RANDOM_NEURONS = 60


def _trusted_share(tables: NeuronTables, stories: Windows) -> float:
    model = tables.model
    fits = {
        layer: Fit(own.centre, own.mean, own.maps) for layer, own in tables.survey.layers.items()
    }
    trusts = {layer: Correlation() for layer in fits}
    for batch in batches_of(model, stories, torch.arange(len(stories)), max(fits) + 1, "stories"):
        add_fitted_activations(trusts, model, tables.factors, fits, batch)
    return float((torch.cat([one.value for one in trusts.values()]) >= TRUSTED).float().mean())


def _first_trigger_fires(tables: NeuronTables, neuron: Neuron, stories: Windows) -> bool:
    """It is chosen after the project's passages, and then tried after the stories."""
    first = [tuple(trigger_rows(tables, neuron)["token_ids"][0])]
    run = Contexts(tables.model, replace(tables.survey, ids=stories)).followed_by(first)
    return bool(fires(tables.survey, neuron, median_activations(run, neuron, first)))


@on_device
def judge(file: Path, n_neurons: int = RANDOM_NEURONS) -> dict[str, float]:
    factors = Factors.load()
    tables = NeuronTables(Model.sharing(factors), factors, Survey.load(SURVEY))
    layers = tables.survey.layers
    if not layers:
        raise QkovError("No neuron is described, so there is nothing to judge.")
    stories = story_windows(file, factors.vocabulary, tables.survey.ids.shape[1])
    figures = {f"Neurons with a trust of {TRUSTED} or more": _trusted_share(tables, stories)}
    every = [Neuron(layer, one) for layer, own in layers.items() for one in range(len(own.trust))]
    if chosen := random.Random(0).sample(every, min(n_neurons, len(every))):
        fired = sum(_first_trigger_fires(tables, neuron, stories) for neuron in chosen)
        figures["Random neurons whose first trigger fires"] = fired / len(chosen)
    return figures


def main(file: Path, neurons: int = RANDOM_NEURONS) -> None:
    with plain_errors():
        for name, share in judge(file, neurons).items():
            print(f"{name}: {share:.0%}")


if __name__ == "__main__":
    typer.run(main)
