"""Finding skip-trigram bugs in the circuits."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from qkov.analyses.bugs.crossing import best_crossings
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.measures.corpus import FREQUENCY_POWER
from qkov.models.run.cache import KVCache
from qkov.models.run.model import Model, batches

N_DESTS = 50  # the commonest words; every word may be a source or an output
FEWEST_WORDS = 20
CANDIDATES_EACH = 4  # a head offers this many times the bugs that are wanted
WORDS_TOGETHER = 1024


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
    any_text = model.trace([start + words[:1]], "key", "value")
    cache = KVCache(any_text.key, any_text.value)
    position = torch.tensor([len(start)])
    for ids in batches([[word] for word in words], WORDS_TOGETHER):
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
    words = [token for token in common if vocabulary.is_word(token)][:most]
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
