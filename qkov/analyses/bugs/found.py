"""Finding skip-trigram bugs in the circuits, and trying them on the running model."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from qkov.analyses.bugs.crossing import best_crossings
from qkov.core.factors import Factors
from qkov.core.heads import Head
from qkov.core.vocabulary import Vocabulary
from qkov.kernels.ranking import FREQUENCY_POWER
from qkov.models.run.model import Runner, logits

FOUND = (
    "rank:int layer:int head:int source_id:int source:text dest_id:int dest:text out_id:int "
    "out:text wrong_id:int wrong:text score:float probability:double wrong_probability:double "
    "wrong_without_source:double reaches_output:bool"
)
WORDS, DESTS, FEWEST_WORDS = 2000, 50, 20
CONTEXTS, CONTEXT_LENGTH, SOURCE_DISTANCE = 6, 10, 3
REACH_FACTOR, REACH_PROBABILITY = 2.0, 1e-3


@dataclass(frozen=True)
class Bug:
    score: float
    head: Head
    source: int
    dests: list[int]
    outs: list[int]


def _log_p(run: Runner, batch: list[list[int]], outs: Tensor) -> Tensor:
    states = run.final_states(batch).split(128)
    return torch.cat([logits(run.weights, part).log_softmax(-1)[:, outs] for part in states])


def _common_words(run: Runner, vocabulary: Vocabulary, p: Tensor) -> Tensor:
    """Commonest first. Fragments of words make bugs too, but not ones that a reader can judge.

    A token is taken for a whole word unless the model expects it to go on with more
    letters. Where few tokens pass, as in a script without spaces, all serve.
    """
    labels = vocabulary.labels
    common = [t for t in p.argsort(descending=True, stable=True).tolist() if t != vocabulary.bos]
    words = [t for t in common if vocabulary.is_word(t)][:WORDS]
    if len(words) >= FEWEST_WORDS:
        letters = torch.tensor([label[0].isalpha() for label in labels])
        states = run.final_states([[*vocabulary.start, word] for word in words]).split(128)
        goes_on = torch.cat([logits(run.weights, x).softmax(-1) @ letters.float() for x in states])
        words = [word for word, share in zip(words, goes_on, strict=True) if share < 0.5]
    return torch.tensor(words if len(words) >= FEWEST_WORDS else common[:WORDS])


def search(
    factors: Factors, run: Runner, vocabulary: Vocabulary, p: Tensor, count: int
) -> list[Bug]:
    """The best bugs, each with a source of its own, and few from any one head."""
    weights, heads = factors.weights, factors.weights.arch.heads()
    sources = outs = _common_words(run, vocabulary, p)
    dests = outs[:DESTS]
    # What is plausible after a token is what the model itself expects, given nothing else.
    log_p = _log_p(run, [[*vocabulary.start, dest] for dest in dests.tolist()], outs)
    qk, values = [], []
    for layer in range(weights.arch.n_layers):
        read, queries = factors.E(layer)[sources], factors.E(layer)[dests] @ factors.W_query[layer]
        qk.append(read @ weights.W_K[layer] @ queries.mT)
        values.append(read @ weights.W_V[layer])
    outputs = weights.W_O.flatten(0, 1) @ weights.W_U[:, outs]
    found = best_crossings(torch.cat(qk), torch.cat(values), outputs, p[sources], p[dests], log_p)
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


def trial_rows(
    bug: Bug, rank: int, run: Runner, vocabulary: Vocabulary, text: list[int]
) -> list[dict[str, Any]]:
    """One row for each destination: its passages, with the source put in and without it."""
    rows = []
    for dest, out, wrong in zip(bug.dests, bug.outs, bug.outs[::-1], strict=True):
        without = [vocabulary.start + passage for passage in _contexts(text, dest, bug.source)]
        planted = [
            [*ids[: -SOURCE_DISTANCE - 1], bug.source, *ids[-SOURCE_DISTANCE:]] for ids in without
        ]
        p = torch.full((2, 2), torch.nan)
        if without:
            p = (
                _log_p(run, planted + without, torch.tensor([out, wrong]))
                .exp()
                .unflatten(0, (2, -1))
                .mean(1)
            )
        (right, mistake), (_, before) = p.tolist()
        tokens = {"source": bug.source, "dest": dest, "out": out, "wrong": wrong}
        rows.append(
            {"rank": rank, **bug.head._asdict(), "score": bug.score}
            | {f"{name}_id": token for name, token in tokens.items()}
            | {name: vocabulary.labels[token] for name, token in tokens.items()}
            | {"probability": right, "wrong_probability": mistake, "wrong_without_source": before}
            | {"reaches_output": mistake >= REACH_FACTOR * before and mistake >= REACH_PROBABILITY}
        )
    return rows
