"""The calls on neurons that need torch."""

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from qkov.analyses.neurons.described import Described, responses
from qkov.analyses.neurons.survey import chosen_layers
from qkov.analyses.neurons.triggers import trigger_rows
from qkov.api.changed_model import ChangedModel
from qkov.api.predicting import Batch
from qkov.circuits.components import AllNeurons, Neuron, parse_component
from qkov.engine.edits import locate
from qkov.report.explorer.neurons import NeuronRows
from qkov.runtime.errors import QkovError
from qkov.store.run import neuron_names

TOP_K = 10


def neuron_rows(changed: ChangedModel, neuron: Neuron) -> tuple[NeuronRows, NDArray[np.int64]]:
    """Its rows of the stage's tables, and the windows that its passages are in."""
    locate(changed.model, neuron)  # which refuses one that the model lacks
    tables = changed.loaded.neurons_of(neuron.layer)
    rows = Described.of(tables, neuron.layer, [neuron.neuron], TOP_K).rows()
    frames = (one.data.to_pandas() for one in rows)
    plain = (frame.astype(dict.fromkeys(frame.select_dtypes("category"), str)) for frame in frames)
    return NeuronRows(*plain), tables.survey.ids.numpy(force=True)


def triggers(changed: ChangedModel, neuron: Neuron) -> pd.DataFrame:
    return trigger_rows(changed.loaded.neurons_of(neuron.layer), neuron)


def with_responses(changed: ChangedModel, rows: pd.DataFrame) -> pd.DataFrame:
    """With what each neuron among the rows' components responds to, if its layer is surveyed."""
    by_layer: dict[int, list[int]] = {}
    for part in map(parse_component, rows["component"].unique()):
        if isinstance(part, Neuron):
            by_layer.setdefault(part.layer, []).append(part.neuron)
    said: dict[str, str] = {}
    for layer, neurons in by_layer.items():
        if layer in changed.loaded.neurons.survey.layers:
            names = (str(Neuron(layer, neuron)) for neuron in neurons)
            said |= dict(zip(names, responses(changed.loaded.neurons, layer, neurons), strict=True))
    return rows.assign(responds_to=rows["component"].map(said.get))


def _layers(changed: ChangedModel) -> list[int]:
    model = changed.model
    if layers := chosen_layers(model, model.arch.n_layers):
        return layers
    raise QkovError("This model has no neurons: it has no MLPs, or none that qkov can open.")


def _every_neuron(changed: ChangedModel) -> pd.DataFrame:
    counts = {layer: changed.model.mlps.n_neurons(layer) for layer in _layers(changed)}
    layers = np.repeat(list(counts), list(counts.values()))
    return pd.DataFrame(
        {"layer": layers, "neuron": np.concatenate([np.arange(n) for n in counts.values()])}
    )


def best_neurons(
    changed: ChangedModel, columns: dict[str, NDArray[np.float32]], k: int
) -> pd.DataFrame:
    """By the first of these columns, each of which has a value for every neuron."""
    best = _every_neuron(changed).assign(**columns).nlargest(k, next(iter(columns)))
    best.insert(0, "component", neuron_names(best).astype(str))
    return with_responses(changed, best.reset_index(drop=True))


def direct_weights(changed: ChangedModel, token: int) -> NDArray[np.float32]:
    """What each neuron adds to the token's centred logit, before the final norm."""
    model = changed.model
    unembedding = model.without_mean(model.weights.W_U[:, token].float())
    weights = [model.mlps.output_vectors(layer) @ unembedding for layer in _layers(changed)]
    return torch.cat(weights).numpy(force=True)


def last_activations(changed: ChangedModel, ids: Batch) -> list[NDArray[np.float32]]:
    """Every neuron's, on each text's last token."""
    spots = [locate(changed.model, AllNeurons(layer)).at([-1]) for layer in _layers(changed)]
    return list(torch.cat(changed.run(ids).read(spots), dim=-1)[:, 0].numpy(force=True))
