"""The weights under which a softmax of some terms comes closest to a head's real attention."""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import embedding_bag

Weights = Float[Tensor, " term"]

PENALTY = 1e-4  # on the weights' squares, so that a term which nothing contradicts stays finite
DAMPING = 1e-6  # keeps the Hessian invertible where two terms say the same
CLOSE_ENOUGH = 1e-3  # twice the fall in loss that another step would bring, in nats
MOST_STEPS = 20
MOST_SHRINKS = 12
SHRINK = 3
LEAST_LOG_P = -40  # smaller probabilities slow the processor down
HIDDEN_SCORE = -1e9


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
