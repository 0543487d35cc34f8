"""Each term's weight in each head of a layer.

1. Draw a sample of the layer's real queries, with every term's value at each source.
2. By Newton's method, find the weights under which a softmax of the terms comes closest to them.
"""

import math
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import embedding_bag

from qkov.measures.surrogate import Kinds, Surrogate
from qkov.measures.terms import RUNGS, Term
from qkov.models.run.attention import in_view
from qkov.models.run.shapes import Stream, Windows
from qkov.runtime.threads import one_to_a_core

Weights = Float[Tensor, " term"]

PENALTY = 1e-4  # on the weights' squares, so that a term which nothing contradicts stays finite
DAMPING = 1e-6  # keeps the Hessian invertible where two terms say the same
CLOSE_ENOUGH = 1e-3  # twice the fall in loss that another step would bring, in nats
MOST_STEPS = 20
MOST_SHRINKS = 12
SHRINK = 3
LEAST_LOG_P = -40  # smaller probabilities slow the processor down
HIDDEN_SCORE = -1e9

N_QUERIES = 800
WINDOWS_PER_DRAW = 4  # which have their queries at the same positions


class Pairs:
    """The pairs of a query and a source that it can see, query by query.

    That is about half of the full grid, so terms are held for these pairs alone.
    """

    def __init__(self, visible: Bool[Tensor, "query source"]) -> None:
        self.shape = visible.shape
        self.n_queries = len(visible)
        self.places = visible.ravel().nonzero().squeeze(1)  # in the flattened grid
        self.numbers = torch.arange(len(self.places))
        counts = visible.sum(1)
        self.starts = counts.cumsum(0) - counts

    def log_softmax(self, scores: Float[Tensor, " pair"]) -> Float[Tensor, " pair"]:
        grid = torch.full(self.shape, HIDDEN_SCORE)
        grid.view(-1).scatter_(0, self.places, scores)
        return grid.log_softmax(-1).view(-1).gather(0, self.places)

    def mean_by_query(
        self, terms: Float[Tensor, "pair term"], p: Float[Tensor, " pair"]
    ) -> Float[Tensor, "query term"]:
        return embedding_bag(self.numbers, terms, self.starts, mode="sum", per_sample_weights=p)


class Guess(NamedTuple):
    weights: Weights
    loss: float
    log_p: Float[Tensor, " pair"]  # the attention that they give


class CrossEntropy:
    """The loss between real and predicted attention, per query. It is convex in the weights."""

    def __init__(
        self, terms: Float[Tensor, "pair term"], real: Float[Tensor, " pair"], pairs: Pairs
    ) -> None:
        self.terms = terms
        self.real = real
        self.pairs = pairs
        self.real_means = pairs.mean_by_query(terms, real).mean(0)
        mean_squares = terms.square().mean(0).clamp(min=1e-2)
        self.penalty = PENALTY * mean_squares.clamp(max=1)
        self.damping = DAMPING * mean_squares

    def at(self, weights: Weights) -> Guess:
        log_p = self.pairs.log_softmax(self.terms @ weights)
        cross_entropy = -(self.real * log_p).sum() / self.pairs.n_queries
        loss = cross_entropy + self.penalty @ weights.square() / 2
        return Guess(weights, float(loss), log_p)

    def derivatives(self, guess: Guess) -> tuple[Weights, Float[Tensor, "term term"]]:
        """The gradient is each term's excess under the guess, and the Hessian their covariance."""
        p = guess.log_p.clamp(min=LEAST_LOG_P).exp()
        means = self.pairs.mean_by_query(self.terms, p)
        gradient = means.mean(0) - self.real_means + self.penalty * guess.weights
        second_moments = (self.terms * p[:, None]).T @ self.terms
        covariance = (second_moments - means.T @ means).double() / self.pairs.n_queries
        return gradient, covariance + (self.penalty + self.damping).diag()


def _best_along(objective: CrossEntropy, start: Guess, step: Weights) -> Guess:
    """The best length of step, and not the first that helps.

    Too long a step ends where the softmax is flat, with no curvature to find the way back by.
    """
    best = start
    for n_shrinks in range(MOST_SHRINKS):
        trial = objective.at(start.weights + step / SHRINK**n_shrinks)
        if trial.loss < best.loss:
            best = trial
        elif best is not start:  # the loss is convex, so shorter steps are only worse
            break
    return best


def minimise(objective: CrossEntropy, start: Weights) -> Weights:
    """The weights with the least loss, found by Newton's method."""
    guess = objective.at(start)
    for _ in range(MOST_STEPS):
        gradient, hessian = objective.derivatives(guess)
        step = -torch.linalg.solve(hessian, gradient.double()).float()
        if -gradient @ step < CLOSE_ENOUGH:
            last = objective.at(guess.weights + step)
            return last.weights if last.loss < guess.loss else guess.weights
        better = _best_along(objective, guess, step)
        if better is guess:
            break
        guess = better
    return guess.weights


class Queries(NamedTuple):
    """A sample of a layer's queries. A pair is one of them and a source that it can see."""

    visible: Bool[Tensor, "query source"]
    real: Float[Tensor, "head pair"]  # the attention
    terms: dict[Term, Float[Tensor, "#head pair"]]


def _queries_at(
    surrogate: Surrogate, layer: int, ids: Windows, kinds: Kinds, layer_input: Stream, dests: Tensor
) -> Queries:
    """The queries at the positions `dests` of each window."""
    model = surrogate.model
    n_windows, length = ids.shape
    positions = torch.arange(length)
    scored = surrogate.scored(layer, kinds)
    visible = in_view(dests, length, model.arch.layers[layer].window)
    pairs = visible.ravel().nonzero().squeeze(1)  # their places in the flattened grid

    def by_pair(grid: Tensor) -> Float[Tensor, "#head pair"]:
        n_heads = grid.shape[-3] if grid.ndim > 2 else 1  # a term that heads share has no such axis
        whole = grid.expand(n_windows, n_heads, len(dests), length).flatten(2)
        at_pairs = whole.gather(2, pairs.expand(n_windows, n_heads, -1))
        return at_pairs.transpose(0, 1).flatten(1)

    queries = model.attention.vectors("query", layer, layer_input[:, dests], dests)
    keys = model.attention.vectors("key", layer, layer_input, positions)
    real = model.attention.pattern(layer, queries, keys, dests)
    values = surrogate.terms(layer, ids, kinds, dests)
    terms = {term: by_pair(value * scored[term.source]) for term, value in values.items()}
    return Queries(visible.repeat(n_windows, 1), by_pair(real), terms)


def draw_queries(
    surrogate: Surrogate, layer: int, ids: Windows, kinds: Kinds, layer_input: Stream
) -> Queries:
    """A seeded sample of queries. None is at the first position, which has no choice of source.

    Every other resting token is among them: its attention decides whether its stream grows long.
    """
    n_windows, length = ids.shape
    per_window = math.ceil(N_QUERIES / n_windows)
    generator = torch.Generator().manual_seed(0)
    draws = []
    for start in range(0, n_windows, WINDOWS_PER_DRAW):
        batch = slice(start, start + WINDOWS_PER_DRAW)
        shuffled = 1 + torch.randperm(length - 1, generator=generator, device="cpu")
        is_dest = kinds[:, batch].any(0).any(0)
        is_dest[shuffled[:per_window]] = True
        dests = 1 + is_dest[1:].nonzero().squeeze(1)
        draws.append(
            _queries_at(surrogate, layer, ids[batch], kinds[:, batch], layer_input[batch], dests)
        )
    return Queries(
        visible=torch.cat([draw.visible for draw in draws]),
        real=torch.cat([draw.real for draw in draws], dim=1),
        terms={term: torch.cat([draw.terms[term] for draw in draws], 1) for term in draws[0].terms},
    )


def term_weights(queries: Queries) -> Float[Tensor, "head rung term"]:
    """Fit each head's weights. A rung starts from those of the one below, with 0 for new terms."""
    n_heads = len(queries.real)
    pairs = Pairs(queries.visible)
    rung_of_term = torch.tensor([term.rung for term in queries.terms])

    def of_head(head: int) -> Float[Tensor, "rung term"]:
        terms = torch.stack([term.expand(n_heads, -1)[head] for term in queries.terms.values()])
        fitted = torch.zeros(len(RUNGS), len(terms))
        weights = torch.zeros(len(terms))
        for rung in range(len(RUNGS)):
            is_used = rung_of_term <= rung
            objective = CrossEntropy(terms[is_used].T.contiguous(), queries.real[head], pairs)
            weights[is_used] = minimise(objective, start=weights[is_used])
            fitted[rung] = weights
        return fitted

    return torch.stack(one_to_a_core(of_head, range(n_heads)))
