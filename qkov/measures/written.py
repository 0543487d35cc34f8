"""The tokens that an output raises and lowers, where it says anything of tokens at all."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.circuits.components import Neuron
from qkov.models.run.model import Model
from qkov.models.run.norms import centre
from qkov.models.run.products import through

SHOWN = 5
# Of the spread of logits that a random direction of the same length gives. Below it, a part
# writes where the unembedding hardly reads, and acts by lengthening the stream.
LEAST_SPREAD = 0.6
RANDOM_DIRECTIONS = 8
# In standard deviations of a direction's logits. By chance, some of 50,000 tokens reach 5.
STANDS_OUT = 6.0
STANDS_OUT_IF_ASKED = 2.0


class Written(NamedTuple):
    raises: list[str]
    lowers: list[str]


NOTHING = Written([], [])


def tokens_along(
    model: Model, directions: Sequence[Float[Tensor, " d_model"]], asked: Sequence[int] = ()
) -> list[Written]:
    """For each direction in the stream. Any of the `asked` tokens that stand out come first."""
    generator = torch.Generator().manual_seed(0)
    shape = (RANDOM_DIRECTIONS, model.arch.d_model)
    at_random = torch.randn(shape, generator=generator, device="cpu").to(model.weights.W_U.device)
    vectors = torch.stack([*at_random, *directions])
    if model.arch.norm == "layer":
        vectors = centre(vectors)
    logits = through(vectors / vectors.norm(dim=1, keepdim=True), model.weights.W_U)
    usual_spread = logits[:RANDOM_DIRECTIONS].std(1).mean()
    least = torch.full_like(logits[0], STANDS_OUT)
    least[list(asked)] = STANDS_OUT_IF_ASKED

    def top(row: Tensor) -> list[str]:
        clear = (row >= least * row.std()).nonzero().squeeze(1)
        by_size = clear[row[clear].argsort(descending=True)].tolist()
        in_order = sorted(by_size, key=lambda token: token not in asked)
        return [model.vocabulary.labels[token] for token in in_order[:SHOWN]]

    return [
        Written(top(row), top(-row)) if row.std() >= LEAST_SPREAD * usual_spread else NOTHING
        for row in logits[RANDOM_DIRECTIONS:]
    ]


def written_tokens(
    model: Model, neurons: Sequence[Neuron], asked: Sequence[int] = ()
) -> dict[Neuron, Written]:
    """For a positive activation."""
    vectors = [model.mlps.output_vectors(one.layer, [one.neuron])[0] for one in neurons]
    return dict(zip(neurons, tokens_along(model, vectors, asked), strict=True))
