"""A few neurons worth remembering: a run shows that some words make each fire, and what follows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from qkov.analyses.neurons.rows import NeuronTables, Top, Writes
from qkov.analyses.neurons.sentence import NAMED, distinct
from qkov.analyses.neurons.triggers import Contexts, fires, median_activations
from qkov.circuits.components import Neuron
from qkov.engine.edits import Edit, locate
from qkov.engine.metrics import LogProbability

WELL_TRUSTED = 0.6
LEAST_LETTERS = 2
STEM = 3  # letters. A neuron that raises what it reads is less telling
TRIED_IN_A_LAYER = 3
SHOWN = 3
LEAST_FACTOR = 1.1


class Candidate(NamedTuple):
    neuron: Neuron
    words: list[int]  # that it reads
    raised: int


def candidates(tables: NeuronTables, layer: int, read: Top, writes: Writes) -> list[Candidate]:
    """A layer's trusted neurons that read words and raise another word most. `read` is by token."""
    vocabulary = tables.model.vocabulary
    labels = vocabulary.labels
    own = tables.survey.layers[layer]
    is_hopeful = (own.trust >= WELL_TRUSTED) & (own.sign > 0) & writes.is_clear[:, 0, 0]
    strengths = (writes.scores[:, 0, 0] * own.peaks[:, 0]).where(is_hopeful, 0)
    found = []
    for neuron in strengths.argsort(descending=True)[: int(is_hopeful.sum())].tolist():
        id_of = {
            labels[one]: one for one in vocabulary.words(read.ids[neuron].tolist(), LEAST_LETTERS)
        }
        stems = {word.strip().lower()[:STEM] for word in id_of}
        raised = int(writes.ids[neuron, 0, 0])
        is_new = vocabulary.is_word(raised) and labels[raised].strip().lower()[:STEM] not in stems
        if is_new and len(words := distinct(id_of)) == NAMED:
            found.append(Candidate(Neuron(layer, neuron), [id_of[word] for word in words], raised))
        if len(found) == TRIED_IN_A_LAYER:
            break
    return found


def _tested(
    tables: NeuronTables, contexts: Contexts, candidate: Candidate
) -> dict[str, object] | None:
    model = tables.model
    neuron, words, raised = candidate
    triggers = [(word,) for word in words]
    run = contexts.followed_by(triggers)
    if not fires(tables.survey, neuron, median_activations(run, neuron, triggers)).all():
        return None
    metric = LogProbability(model, raised)
    without = replace(run, edits=[Edit(locate(model, neuron), torch.zeros_like)])
    fall = (metric(run.recording.final) - metric(without.recording.final)).mean()
    labels = model.vocabulary.labels
    said = {"fires_on": [labels[word] for word in words], "raises": labels[raised]}
    return {**vars(neuron), **said, "factor": float(fall.exp())}


def example_rows(tables: NeuronTables, tried: Sequence[Candidate]) -> Iterator[dict[str, object]]:
    """Those whose token falls most without them."""
    if not tried:
        return
    contexts = Contexts(tables.model, tables.survey)
    rows = list(filter(None, (_tested(tables, contexts, candidate) for candidate in tried)))
    factors = torch.tensor([row["factor"] for row in rows])
    for place in factors.argsort(descending=True)[:SHOWN].tolist():
        if factors[place] >= LEAST_FACTOR:
            yield rows[place]
