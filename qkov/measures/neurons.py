"""The tokens that a neuron's output raises and lowers, where it says anything of tokens at all."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from qkov.circuits.components import Neuron
from qkov.models.run.model import Model
from qkov.models.run.norms import centre
from qkov.models.run.products import through

SHOWN = 5
# Of the spread of logits that a random direction of the same length gives. Below it, a neuron
# writes where the unembedding hardly reads, and acts by lengthening the stream.
LEAST_SPREAD = 0.6
RANDOM_DIRECTIONS = 8


class Written(NamedTuple):
    raises: list[str]
    lowers: list[str]


NOTHING = Written([], [])


def written_tokens(model: Model, neurons: Sequence[Neuron]) -> dict[Neuron, Written]:
    """For a positive activation."""
    generator = torch.Generator().manual_seed(0)
    shape = (RANDOM_DIRECTIONS, model.arch.d_model)
    at_random = torch.randn(shape, generator=generator, device="cpu").to(model.weights.W_U.device)
    vectors = [model.mlps.output_vectors(one.layer, [one.neuron]) for one in neurons]
    directions = torch.cat([at_random, *vectors])
    if model.arch.norm == "layer":
        directions = centre(directions)
    logits = through(directions / directions.norm(dim=1, keepdim=True), model.weights.W_U)
    usual_spread = logits[:RANDOM_DIRECTIONS].std(1).mean()

    def top(row: torch.Tensor) -> list[str]:
        return [model.vocabulary.labels[token] for token in row.topk(SHOWN).indices.tolist()]

    return {
        neuron: Written(top(row), top(-row))
        if row.std() >= LEAST_SPREAD * usual_spread
        else NOTHING
        for neuron, row in zip(neurons, logits[RANDOM_DIRECTIONS:], strict=True)
    }
