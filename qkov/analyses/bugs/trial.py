"""Trying a bug on the running model: does its source raise the crossed output in real passages?"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.bugs.search import Bug
from qkov.models.run.model import Model, batches

BATCH_TOKENS = 1024
N_PASSAGES = 6
PASSAGE_LENGTH = 10
SOURCE_DISTANCE = 3  # how far before the destination the source is planted
# A mistake reaches the output if the source makes it so many times likelier, and this likely.
REACH_FACTOR = 2.0
REACH_PROBABILITY = 1e-3


def _passages(text: list[int], dest: int, source: int) -> list[list[int]]:
    """Passages of the corpus that end in `dest`, or are made to, and do not hold `source`."""
    real_ends = [place + 1 for place in range(PASSAGE_LENGTH, len(text)) if text[place] == dest]
    spare_ends = range(PASSAGE_LENGTH, len(text), max(1, len(text) // (2 * N_PASSAGES)))
    openings = [text[end - PASSAGE_LENGTH : end - 1] for end in (*real_ends, *spare_ends)]
    return [[*opening, dest] for opening in openings if source not in opening][:N_PASSAGES]


class Trial(NamedTuple):
    """One of a bug's two destinations. Its wrong output is the one that suits the other."""

    rank: int
    bug: Bug
    dest: int
    out: int
    wrong: int
    passages: list[list[int]]


def _planted(passage: list[int], source: int) -> list[int]:
    changed = passage.copy()
    changed[-1 - SOURCE_DISTANCE] = source
    return changed


def _predictions(model: Model, texts: list[list[int]]) -> Iterator[Float[Tensor, " vocab"]]:
    """After each text in turn. They run in large batches, which is quicker."""
    for ids in batches([model.vocabulary.start + text for text in texts], BATCH_TOKENS):
        for logits in model.logit_batches(model(ids)[:, -1]):
            yield from logits.softmax(-1)


def _row(model: Model, trial: Trial, with_source: Tensor, without: Tensor) -> dict[str, object]:
    """From the mean predictions after its passages."""
    p_wrong = float(with_source[trial.wrong])
    p_wrong_without = float(without[trial.wrong])
    is_raised = p_wrong >= REACH_FACTOR * p_wrong_without
    tokens = {
        "source": trial.bug.source,
        "dest": trial.dest,
        "out": trial.out,
        "wrong": trial.wrong,
    }
    return {
        "rank": trial.rank,
        **trial.bug.head._asdict(),
        **{f"{name}_id": token for name, token in tokens.items()},
        **{name: model.vocabulary.labels[token] for name, token in tokens.items()},
        "score": trial.bug.score,
        "probability": float(with_source[trial.out]),
        "wrong_probability": p_wrong,
        "wrong_without_source": p_wrong_without,
        "is_mistake": p_wrong_without < 1 / model.arch.vocab,
        "reaches_output": is_raised and p_wrong >= REACH_PROBABILITY,
    }


def trial_rows(bugs: list[Bug], model: Model, text: list[int]) -> Iterator[dict[str, object]]:
    """Each destination's passages, with the source planted in them and without it."""
    trials = [
        Trial(rank, bug, dest, out, wrong, _passages(text, dest, bug.source))
        for rank, bug in enumerate(bugs, start=1)
        for dest, out, wrong in zip(bug.dests, bug.outs, reversed(bug.outs), strict=True)
    ]
    texts = []
    for trial in trials:
        texts += [_planted(passage, trial.bug.source) for passage in trial.passages]
        texts += trial.passages
    predictions = _predictions(model, texts)

    def mean_of_next(count: int) -> Tensor:
        """NaN if the corpus is too short to give any passage."""
        return sum(islice(predictions, count), start=torch.zeros(model.arch.vocab)) / count

    for trial in trials:
        with_source = mean_of_next(len(trial.passages))
        without = mean_of_next(len(trial.passages))
        yield _row(model, trial, with_source, without)
