"""Ranking the steps, so that a few of the first give the text's prediction.

1. Every step has a mask. The metric's gradient in them is summed at points from 0 to 1, each with
   another replacement, and the steps for which it is largest are the candidates.
2. The engine's search lowers their miss: the distance from the text's metric over the drop, plus
   the KL divergence from the text's prediction over the replacements' own.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from jaxtyping import Int
from torch import Tensor
from torch.nn.functional import kl_div

from qkov.analyses.prompts.trace.steps import Step, StepMasks, StepRuns
from qkov.analyses.prompts.trace.text import PerRow, answer_metric
from qkov.circuits.components import Head
from qkov.engine.line import midpoints
from qkov.engine.search import Masks, MaskSearch, log_sizes, size_at
from qkov.models.run.hooks import Recording
from qkov.models.run.model import Model
from qkov.models.run.shapes import Positions

RANKED = 16
# The search has so many steps in play at first, and so many from half way on.
FIRST_IN_PLAY = 80
LAST_IN_PLAY = 40
MOST_POSITIONS = 6  # that they stand on, each of which has to be run
SMALLEST = 1
LARGEST = 19
TURNS = 6
LEARNING_RATE = 0.5
LEAST_DIVERGENCE = 1e-3
SHORTLISTED = 500  # of each run's likeliest tokens

Objective = Callable[[Recording], PerRow]


def _gradient(
    runs: StepRuns, positions: Positions, masks: StepMasks, objective: Objective
) -> StepMasks:
    """Of each row's objective, in that row's own masks."""
    gradients: list[Tensor] = []
    for rows, part in runs.parts(len(positions)):
        run = part.run(positions)
        with torch.enable_grad():
            own = masks[rows].clone().requires_grad_()
            total = objective(run.differentiable(*run.sites, edits=part.edits(run, own))).sum()
        gradients += torch.autograd.grad(total, own)
    return torch.cat(gradients)


def _shortlisted(runs: StepRuns) -> tuple[Model, list[int]]:
    """The model with only the tokens that the text or a replacement makes likely, and their ids.

    The whole vocabulary would take a third of the search's time.
    """
    text = runs.text
    weights = text.model.weights
    logits = text.model.logits(
        torch.cat([text.own.recording.final[:, -1], runs.replaced.final[:, -1]])
    )
    likely = logits.topk(min(SHORTLISTED, logits.shape[1])).indices.unique().tolist()
    tokens = sorted({*likely, *text.answers, *text.rivals})
    fewer = replace(weights, W_U=weights.W_U.T[tokens].T, b_U=weights.b_U[tokens])
    return replace(text.model, weights=fewer), tokens


def _objectives(runs: StepRuns) -> tuple[Objective, Objective]:
    """The metric, and the miss."""
    text = runs.text
    metric = text.metric
    if not text.target:
        model, tokens = _shortlisted(runs)
        metric = answer_metric(
            model, *(list(map(tokens.index, some)) for some in (text.answers, text.rivals))
        )

    def score(recording: Recording) -> PerRow:
        return metric(metric.input_in(recording))

    def log_p(recording: Recording) -> Tensor:
        return model.logits(recording.final[:, -1]).log_softmax(-1)

    def divergence(recording: Recording) -> PerRow:
        own = log_p(text.own.recording)
        return kl_div(log_p(recording), own, reduction="none", log_target=True).sum(-1)

    def distance(recording: Recording) -> PerRow:
        return (score(recording) - score(text.own.recording)).abs() / abs(runs.drop)

    if text.target:
        return score, distance
    usual = max(LEAST_DIVERGENCE, float(divergence(runs.replaced).mean()))
    return score, lambda recording: distance(recording) + divergence(recording) / usual


def _candidates(runs: StepRuns, score: Objective) -> tuple[Int[Tensor, " candidate"], Tensor]:
    """Their places in the flattened masks, and their summed gradients."""
    points = torch.tensor(midpoints(len(runs)))[:, None, None, None] + runs.masks()
    sizes = _gradient(runs, runs.after_word, points, score).sum(0).abs()
    by_position = sizes.amax((0, 1))[runs.after_word]
    positions = runs.after_word[by_position.topk(min(MOST_POSITIONS, len(by_position))).indices]
    places = torch.arange(sizes.numel()).view_as(sizes)[..., positions].flatten()
    best = sizes.view(-1)[places].topk(min(FIRST_IN_PLAY, len(places)))
    return places[best.indices], best.values


def _miss_gradient(runs: StepRuns, miss: Objective, places: Tensor, masks: Masks) -> Masks:
    whole = runs.masks().repeat(len(runs), 1, 1, 1)
    in_play = runs.masks()
    in_play.view(-1)[places] = 1
    whole.view(len(runs), -1)[:, places] = masks
    return _gradient(runs, runs.positions_of(in_play), whole, miss).flatten(1)[:, places]


def rank_steps(runs: StepRuns) -> list[Step]:
    """The best first. In each turn, every replacement is run with another number of steps."""
    score, miss = _objectives(runs)
    places, gradients = _candidates(runs, score)
    search = MaskSearch(log_sizes(gradients), TURNS, LEARNING_RATE)
    for turn in range(TURNS):
        in_play = search.in_play(FIRST_IN_PLAY, LAST_IN_PLAY)
        largest = min(LARGEST, len(in_play) / 2)
        turns = range(turn * len(runs), (turn + 1) * len(runs))
        sizes = [size_at(own, min(SMALLEST, largest / 2), largest) for own in turns]
        search.step(in_play, sizes, partial(_miss_gradient, runs, miss, places[in_play]))
    best = places[search.scores.argsort(descending=True, stable=True)[:RANKED]]
    indices = torch.stack(torch.unravel_index(best, runs.masks().shape), dim=1)
    return [Step(Head(layer, head), position) for layer, head, position in indices.tolist()]
