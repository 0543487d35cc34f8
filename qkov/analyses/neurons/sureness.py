"""Whether a neuron that raises no token changes how sure the model is.

One that writes where the unembedding hardly reads lengthens the final stream, and the norm then
scales every logit down (Stolfo et al., arXiv 2406.16254).
"""

import torch
from torch import Tensor

from qkov.analyses.neurons.rows import NeuronTables
from qkov.circuits.components import Neuron
from qkov.engine.edits import Edit, locate
from qkov.engine.metrics import Metric
from qkov.engine.readout import LEAST_SPREAD
from qkov.engine.run import ModelRun
from qkov.models.run.model import Model
from qkov.models.run.shapes import Stream

MOST_RUN = 12
RUN_TOKENS = 64


class Sureness(Metric):
    """The mean entropy of one text's predictions, and the share whose top token is a run's."""

    reads_last_only = False

    def __init__(self, model: Model, final: Stream) -> None:
        self.model = model
        self.top = model.logits(final[1:]).argmax(-1)

    def linear(self, value: Stream) -> Tensor:
        pairs = []
        for logits in map(self.model.logits, value.reshape(-1, *value.shape[-2:])[:, 1:]):
            entropy = torch.special.entr(logits.softmax(-1)).sum(-1).mean()
            pairs.append(torch.stack([entropy, (logits.argmax(-1) == self.top).float().mean()]))
        return torch.stack(pairs)


def sureness(tables: NeuronTables, layer: int, neurons: list[int]) -> dict[int, list[float]]:
    """The change in entropy with a neuron's peak added, and the share of top tokens that stay.

    Of these neurons, only the last layer's few with the least spread are run.
    """
    model = tables.model
    if layer + 1 < model.arch.n_layers:
        return {}
    spreads = tables.spreads(layer, slice(None))
    least = spreads.argsort()[:MOST_RUN].tolist()
    chosen = [one for one in least if spreads[one] < LEAST_SPREAD and one in neurons]
    if not chosen:
        return {}
    run = ModelRun(model, tables.survey.ids[0, :RUN_TOKENS])
    metric = Sureness(model, run.recording.final)
    peaks = tables.survey.layers[layer].peaks[:, 0]
    trials = [[Edit(locate(model, Neuron(layer, one)), peaks[one].add)] for one in chosen]
    results = run.trials(trials, metric)
    results[:, 0] -= metric(run.recording.final)[0, 0]
    return dict(zip(chosen, results.tolist(), strict=True))
