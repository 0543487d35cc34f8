"""The tokens that an output raises and lowers, where it says anything of tokens at all."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from qkov.circuits.components import Neuron
from qkov.models.run.model import Model
from qkov.models.run.products import through

SHOWN = 5
# Of the spread of logits that a random direction of the same length gives. Below it, a part
# writes where the unembedding hardly reads, and acts by lengthening the stream.
LEAST_SPREAD = 0.6
RANDOM_DIRECTIONS = 8
# In standard deviations of a direction's logits. By chance, some of 50,000 tokens reach 5.
STANDS_OUT = 6.0


class Written(NamedTuple):
    raises: list[str]
    lowers: list[str]
    answer_rank: int | None  # 1 is the most raised of all tokens, and -1 the most lowered


NOTHING = Written([], [], None)


def signed_rank(logits: Float[Tensor, " vocab"], logit: Tensor) -> int:
    """A logit's place from the nearer end: 1 is the highest, and -1 the lowest."""
    above = int((logits > logit).sum())
    below = int((logits < logit).sum())
    return 1 + above if above <= below else -1 - below


def standing_out(
    logits: Float[Tensor, " token"], most: int = SHOWN, deviations: float = STANDS_OUT
) -> Int[Tensor, " clear"]:
    """The places of the highest logits, as far as they stand out from the others."""
    sizes, places = logits.topk(min(most, len(logits)))
    return places[sizes >= deviations * logits.std()]


def tokens_along(
    model: Model,
    directions: Sequence[Float[Tensor, " d_model"]],
    answers: Sequence[int],
    read: Sequence[int | None] = (),
) -> list[Written]:
    """The top tokens of each direction in the stream, which do not depend on the answers.

    `read` has the token that each head reads. Chance seldom puts that one at the top, so a list
    goes down as far as it, if it is there. Of several answers, the middle one is ranked: the best
    of many would be high by chance.
    """
    generator = torch.Generator().manual_seed(0)
    shape = (RANDOM_DIRECTIONS, model.arch.d_model)
    at_random = torch.randn(shape, generator=generator, device="cpu").to(model.weights.W_U.device)
    vectors = model.without_mean(torch.stack([*at_random, *directions]))
    logits = through(vectors / vectors.norm(dim=1, keepdim=True), model.weights.W_U)
    usual_spread = logits[:RANDOM_DIRECTIONS].std(1).mean()

    def top(row: Tensor, source: int | None) -> list[str]:
        highest = row.topk(min(SHOWN, len(row))).indices.tolist()
        n_clear = len(standing_out(row))
        if source in highest:
            n_clear = max(n_clear, 1 + highest.index(source))
        return [model.vocabulary.labels[token] for token in highest[:n_clear]]

    def written(row: Tensor, source: int | None) -> Written:
        if not row.std() >= LEAST_SPREAD * usual_spread:
            return NOTHING
        rank = signed_rank(row, row[list(answers)].median())
        return Written(top(row, source), top(-row, source), rank)

    return list(map(written, logits[RANDOM_DIRECTIONS:], read or [None] * len(directions)))


def written_tokens(
    model: Model, neurons: Sequence[Neuron], answers: Sequence[int]
) -> dict[Neuron, Written]:
    """What each neuron raises and lowers with a positive activation."""
    vectors = [model.mlps.output_vectors(one.layer, [one.neuron])[0] for one in neurons]
    return dict(zip(neurons, tokens_along(model, vectors, answers), strict=True))
