"""Finding skip-trigram bugs in the circuits, and trying them on the running model.

If a source makes a head raise out_1 at dest_1 and out_2 at dest_2, it raises out_2 at dest_1
too. That is a bug when the two pairs are plausible and their crosses are not.

1. Among common words, find the best crossing of each head and source.
2. Keep a varied few of those.
3. Plant each one's source in real passages, and see whether it raises the crossed output.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.measures.corpus import FREQUENCY_POWER
from qkov.models.run.cache import KVCache
from qkov.models.run.model import Model, batches
from qkov.runtime.threads import one_to_a_core

COMPETITORS = 10  # a source competes for attention with about this many ordinary tokens
# For each head and source, so many of the best are kept at each step.
KEPT_DESTS = 12
KEPT_OUTS = 8
KEPT_PAIRS = 16
MOST_NATS = 3.0  # beyond this, being likelier or less likely than usual counts for no more
COMMON_POWER = 0.25  # on p(out | dest): a model's odds for rare pairs are mostly noise
BLOCK_ENTRIES = 7 * 2**20  # few enough that the allocator reuses their memory

N_DESTS = 50  # the commonest words; every word may be a source or an output
FEWEST_WORDS = 20
CANDIDATES_EACH = 4  # a head offers this many times the bugs that are wanted

BATCH_TOKENS = 1024
N_PASSAGES = 6
PASSAGE_LENGTH = 10
SOURCE_DISTANCE = 3  # how far before the destination the source is planted
# A mistake reaches the output if the source makes it so many times likelier, and this likely.
REACH_FACTOR = 2.0
REACH_PROBABILITY = 1e-3


# Crossings


class DestOutPairs(NamedTuple):
    merit: Float[Tensor, "head source pair"]
    dests: Int[Tensor, "head source pair"]
    outs: Int[Tensor, "head source pair"]


class Crossings(NamedTuple):
    """The best crossing of each head and source: its first pair and its second."""

    score: Float[Tensor, "head source"]
    dests: Int[Tensor, "head source 2"]
    outs: Int[Tensor, "head source 2"]


def best_crossings(
    qk: Float[Tensor, "head source dest"],
    values: Float[Tensor, "head source d_head"],
    outputs: Float[Tensor, "head d_head out"],
    p_source: Float[Tensor, " source"],
    p_dest: Float[Tensor, " dest"],
    log_p: Float[Tensor, "dest out"],
) -> Crossings:
    """OV is values @ outputs, and `log_p` is log p(out | dest). A score of 0 is no crossing.

    Both tables are taken beside an ordinary source, since what a head does for every source is
    no skip-trigram.
    """
    p_source = p_source / p_source.sum()
    p_dest = p_dest / p_dest.sum()
    ordinary_score = (qk + p_source.log()[:, None]).logsumexp(1, keepdim=True)
    attention = (qk - ordinary_score - math.log(COMPETITORS)).sigmoid()
    values = values - (p_source @ values)[:, None]

    usual_log_p = (log_p + p_dest.log()[:, None]).logsumexp(0)
    lift = (log_p - usual_log_p).clamp(-MOST_NATS, MOST_NATS)
    plausible = lift.clamp(min=0) * (COMMON_POWER * log_p).exp()
    implausible = (-lift).clamp(min=0)

    n_heads, n_sources, n_dests = qk.shape
    block_size = max(1, BLOCK_ENTRIES // (max(n_heads, n_dests) * outputs.shape[2]))

    def of_block(start: int) -> Crossings:
        sources = slice(start, start + block_size)
        pairs = _best_pairs(attention[:, sources], values[:, sources] @ outputs, plausible)
        return _best_crossing(pairs, implausible)

    blocks = one_to_a_core(of_block, range(0, n_sources, block_size))
    return Crossings(*(torch.cat(parts, dim=1) for parts in zip(*blocks, strict=True)))


def _best_pairs(
    attention: Float[Tensor, "head source dest"],
    ov: Float[Tensor, "head source out"],
    plausible: Float[Tensor, "dest out"],
) -> DestOutPairs:
    """A pair counts by its head's push times that of all heads together.

    A narrow head raises many unrelated tokens by accident, and those cancel between heads.
    """
    together = torch.einsum("hsd,hso->sdo", attention, ov).clamp_(min=0)
    top_attention, dests = attention.topk(min(KEPT_DESTS, attention.shape[2]))
    top_ov, outs = ov.topk(min(KEPT_OUTS, ov.shape[2]))

    # Each of these destinations with each of these outputs: [head, source, dest, out].
    source = torch.arange(len(together))[:, None, None]
    dest = dests[..., :, None]
    out = outs[..., None, :]
    push = top_attention[..., :, None] * top_ov.clamp(min=0)[..., None, :]
    merit = (push * together[source, dest, out] * plausible[dest, out]).flatten(2)

    top_merit, places = merit.topk(min(KEPT_PAIRS, merit.shape[2]))
    n_outs = outs.shape[2]
    return DestOutPairs(
        top_merit, dests.gather(2, places // n_outs), outs.gather(2, places % n_outs)
    )


def _best_crossing(pairs: DestOutPairs, implausible: Float[Tensor, "dest out"]) -> Crossings:
    """Two pairs count by the weaker of them, and by how wrong both their crosses are."""
    wrongness = implausible[pairs.dests[..., :, None], pairs.outs[..., None, :]]
    weaker = torch.minimum(pairs.merit[..., :, None], pairs.merit[..., None, :])
    score = weaker * (wrongness * wrongness.mT).sqrt()
    best, place = score.flatten(2).max(2)
    n_pairs = pairs.merit.shape[2]
    chosen = torch.stack([place // n_pairs, place % n_pairs], dim=2)
    return Crossings(best, pairs.dests.gather(2, chosen), pairs.outs.gather(2, chosen))


# The search


@dataclass(frozen=True)
class Bug:
    score: float
    head: Head
    source: int
    dests: list[int]
    outs: list[int]  # each suits the destination in the same place


def _logits_after(model: Model, words: list[int]) -> Iterator[Float[Tensor, "word vocab"]]:
    """What the model expects after each word, given nothing else. BOS is run only once."""
    start = model.vocabulary.start
    any_text = model.record([start + words[:1]], "key", "value")
    cache = KVCache(any_text.key, any_text.value)
    position = torch.tensor([len(start)])
    for ids in batches([[word] for word in words], BATCH_TOKENS):
        final = model.run_from(0, model.embed(ids, position), position, cache)
        yield from model.logit_batches(final)


def _common_words(model: Model, p: Tensor, most: int) -> Int[Tensor, " word"]:
    """Commonest first. Fragments of words make bugs too, but not ones that a reader can judge.

    A token is taken for a whole word unless the model expects it to go on with more
    letters. Where few tokens pass, as in a script without spaces, all serve.
    """
    vocabulary = model.vocabulary
    commonest_first = p.argsort(descending=True, stable=True).tolist()
    common = [token for token in commonest_first if token != vocabulary.bos]
    words = vocabulary.words(common)[:most]
    if len(words) >= FEWEST_WORDS:
        continues_word = torch.tensor([label[0].isalpha() for label in vocabulary.labels]).float()
        parts = [logits.softmax(-1) @ continues_word for logits in _logits_after(model, words)]
        p_goes_on = torch.cat(parts).tolist()
        words = [word for word, share in zip(words, p_goes_on, strict=True) if share < 0.5]
    return torch.tensor(words if len(words) >= FEWEST_WORDS else common[:most])


def _varied(candidates: list[Bug], count: int, n_heads: int) -> list[Bug]:
    """The best, each with a source and outputs of its own, and few from any one head."""
    most_per_head = max(count // 3, math.ceil(count / n_heads))
    chosen: list[Bug] = []
    per_head: Counter[Head] = Counter()
    for bug in sorted(candidates, key=lambda bug: -bug.score):
        is_repeat = any(
            bug.source == other.source or set(bug.outs) == set(other.outs) for other in chosen
        )
        if not is_repeat and per_head[bug.head] < most_per_head:
            chosen.append(bug)
            per_head[bug.head] += 1
        if len(chosen) == count:
            break
    return chosen


def search(model: Model, factors: Factors, p: Tensor, count: int, n_words: int) -> list[Bug]:
    heads = model.arch.heads()
    words = _common_words(model, p, n_words)
    dests = words[:N_DESTS]
    # What is plausible after a destination is what the model itself expects there.
    log_p = torch.cat([logits.log_softmax(-1) for logits in _logits_after(model, dests.tolist())])
    crossings = best_crossings(
        qk=torch.stack([factors.qk(head).block(words, dests) for head in heads]),
        values=torch.stack([factors.ov(head).sources[words] for head in heads]),
        outputs=torch.stack([factors.ov(head).targets[words].T for head in heads]),
        p_source=p[words],
        p_dest=p[dests],
        log_p=log_p[:, words],
    )
    scores = crossings.score * p[words] ** FREQUENCY_POWER
    best_sources = scores.argsort(dim=1, descending=True, stable=True)[:, : CANDIDATES_EACH * count]
    candidates = [
        Bug(
            score=float(scores[index, source]),
            head=head,
            source=int(words[source]),
            dests=dests[crossings.dests[index, source]].tolist(),
            outs=words[crossings.outs[index, source]].tolist(),
        )
        for index, head in enumerate(heads)
        for source in best_sources[index].tolist()
        if scores[index, source] > 0
    ]
    return _varied(candidates, count, len(heads))


# Trials in the running model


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
    return {
        "rank": trial.rank,
        **trial.bug.head._asdict(),
        **model.vocabulary.columns(
            source=trial.bug.source, dest=trial.dest, out=trial.out, wrong=trial.wrong
        ),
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
