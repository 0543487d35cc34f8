"""Finding skip-trigram bugs in the circuits, and trying them on the running model."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from qkov.analyses.bugs.crossing import best_crossings
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.measures.corpus import FREQUENCY_POWER
from qkov.models.run.model import Model, batches

DESTS, FEWEST_WORDS = 50, 20
CONTEXTS, CONTEXT_LENGTH, SOURCE_DISTANCE = 6, 10, 3
REACH_FACTOR, REACH_PROBABILITY = 2.0, 1e-3


@dataclass(frozen=True)
class Bug:
    score: float
    head: Head
    source: int
    dests: list[int]
    outs: list[int]


def _next_logits(model: Model, texts: list[list[int]]) -> Iterator[Tensor]:
    return model.predictions(torch.cat([model(ids)[:, -1] for ids in batches(texts)]))


def _log_p(model: Model, texts: list[list[int]], outs: Tensor) -> Tensor:
    return torch.cat([logits.log_softmax(-1)[:, outs] for logits in _next_logits(model, texts)])


def _common_words(model: Model, p: Tensor, most: int) -> Tensor:
    """Commonest first. Fragments of words make bugs too, but not ones that a reader can judge.

    A token is taken for a whole word unless the model expects it to go on with more
    letters. Where few tokens pass, as in a script without spaces, all serve.
    """
    vocabulary, labels = model.vocabulary, model.vocabulary.labels
    common = [t for t in p.argsort(descending=True, stable=True).tolist() if t != vocabulary.bos]
    words = [t for t in common if vocabulary.is_word(t)][:most]
    if len(words) >= FEWEST_WORDS:
        letters = torch.tensor([label[0].isalpha() for label in labels])
        logits = _next_logits(model, [[*vocabulary.start, word] for word in words])
        goes_on = torch.cat([part.softmax(-1) @ letters.float() for part in logits])
        words = [word for word, share in zip(words, goes_on.tolist(), strict=True) if share < 0.5]
    return torch.tensor(words if len(words) >= FEWEST_WORDS else common[:most])


def search(model: Model, factors: Factors, p: Tensor, count: int, words: int) -> list[Bug]:
    """The best bugs, each with a source of its own, and few from any one head."""
    heads, vocabulary = model.arch.heads(), model.vocabulary
    sources = outs = _common_words(model, p, words)
    dests = outs[:DESTS]
    # What is plausible after a token is what the model itself expects, given nothing else.
    log_p = _log_p(model, [[*vocabulary.start, dest] for dest in dests.tolist()], outs)
    qk = torch.stack([factors.qk(head).block(sources, dests) for head in heads])
    values = torch.stack([factors.ov(head).sources[sources] for head in heads])
    outputs = torch.stack([factors.ov(head).targets[outs].T for head in heads])
    found = best_crossings(qk, values, outputs, p[sources], p[dests], log_p)
    scores = found.score * p[sources] ** FREQUENCY_POWER
    bugs = [
        Bug(float(score[n]), head, int(sources[n]), dests[at[n]].tolist(), outs[to[n]].tolist())
        for head, score, at, to in zip(heads, scores, found.dests, found.outs, strict=True)
        for n in score.argsort(descending=True, stable=True)[: 4 * count]
        if score[n] > 0
    ]
    chosen: list[Bug] = []
    uses: Counter[Head] = Counter()
    for bug in sorted(bugs, key=lambda bug: -bug.score):
        repeated = any(bug.source == b.source or set(bug.outs) == set(b.outs) for b in chosen)
        if not repeated and uses[bug.head] < max(count // 3, -(-count // len(heads))):
            chosen.append(bug)
            uses[bug.head] += 1
    return chosen[:count]


def _contexts(text: list[int], dest: int, source: int) -> list[list[int]]:
    """Passages of the corpus that end in `dest`, or are made to, and do not hold `source`."""
    ends = [n + 1 for n in range(CONTEXT_LENGTH, len(text)) if text[n] == dest]
    ends += range(CONTEXT_LENGTH, len(text), max(1, len(text) // (2 * CONTEXTS)))
    passages = [[*text[end - CONTEXT_LENGTH : end - 1], dest] for end in ends]
    return [passage for passage in passages if source not in passage[:-1]][:CONTEXTS]


def trial_rows(bug: Bug, rank: int, model: Model, text: list[int]) -> list[dict[str, Any]]:
    """One row for each destination: its passages, with the source put in and without it."""
    rows, vocabulary = [], model.vocabulary
    for dest, out, wrong in zip(bug.dests, bug.outs, bug.outs[::-1], strict=True):
        without = [vocabulary.start + passage for passage in _contexts(text, dest, bug.source)]
        planted = [
            [*ids[: -SOURCE_DISTANCE - 1], bug.source, *ids[-SOURCE_DISTANCE:]] for ids in without
        ]
        p = torch.full((2, 2), torch.nan)
        if without:
            trials = _log_p(model, planted + without, torch.tensor([out, wrong])).exp()
            p = trials.unflatten(0, (2, -1)).mean(1)
        (right, mistake), (_, before) = p.tolist()
        tokens = {"source": bug.source, "dest": dest, "out": out, "wrong": wrong}
        rows.append(
            {"rank": rank, **bug.head._asdict(), "score": bug.score}
            | {f"{name}_id": token for name, token in tokens.items()}
            | {name: vocabulary.labels[token] for name, token in tokens.items()}
            | {"probability": right, "wrong_probability": mistake, "wrong_without_source": before}
            | {"is_mistake": before < 1 / model.arch.vocab}
            | {"reaches_output": mistake >= REACH_FACTOR * before and mistake >= REACH_PROBABILITY}
        )
    return rows
