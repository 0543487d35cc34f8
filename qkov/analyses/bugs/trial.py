"""Trying a bug on the running model: does its source raise the crossed output in real passages?"""

import math
from collections.abc import Iterator

import torch

from qkov.analyses.bugs.search import Bug
from qkov.models.run.model import Model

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


def _mean_probabilities(
    model: Model, passages: list[list[int]], source: int, tokens: list[int]
) -> list[list[float]]:
    """Of these next tokens: with the source planted in the passages, and then without it."""
    if not passages:
        return [[math.nan] * len(tokens)] * 2
    without = torch.tensor([model.vocabulary.start + passage for passage in passages])
    planted = without.clone()
    planted[:, -1 - SOURCE_DISTANCE] = source
    final = model(torch.cat([planted, without]))[:, -1]
    p = model.logits(final).softmax(-1)[:, tokens]
    return [half.mean(0).tolist() for half in p.chunk(2)]


def trial_rows(bug: Bug, rank: int, model: Model, text: list[int]) -> Iterator[dict[str, object]]:
    """One row for each destination. Its wrong output is the one that suits the other."""
    labels = model.vocabulary.labels
    for dest, out, wrong in zip(bug.dests, bug.outs, reversed(bug.outs), strict=True):
        passages = _passages(text, dest, bug.source)
        with_source, without = _mean_probabilities(model, passages, bug.source, [out, wrong])
        p_out, p_wrong = with_source
        _, p_wrong_without = without
        is_raised = p_wrong >= REACH_FACTOR * p_wrong_without
        tokens = {"source": bug.source, "dest": dest, "out": out, "wrong": wrong}
        yield {
            "rank": rank,
            **bug.head._asdict(),
            **{f"{name}_id": token for name, token in tokens.items()},
            **{name: labels[token] for name, token in tokens.items()},
            "score": bug.score,
            "probability": p_out,
            "wrong_probability": p_wrong,
            "wrong_without_source": p_wrong_without,
            "is_mistake": p_wrong_without < 1 / model.arch.vocab,
            "reaches_output": is_raised and p_wrong >= REACH_PROBABILITY,
        }
