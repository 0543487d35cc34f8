"""Which heads map each word of a pair to the other.

It needs only numpy, so that `qkov query` can use it too.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from qkov.analyses.relations.params import RelationsParams
from qkov.analyses.relations.schema import GUESSES, HEADS, PAIRS
from qkov.circuits.circuit import FactoredCircuit
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.circuits.vocabulary import Vocabulary
from qkov.store.table import Rows

WordPair = tuple[str, str]
IdPair = tuple[int, int]
LUCK = 0.01  # the most chance that any head of the model does so well by guessing
ONE_WAY = 0.5  # how much lower the reversed accuracy must be
FAR_STRONGER = 5  # times a head's margin
OUTDONE = "its entries are faint, and a far stronger head gets nearly as many right"
GUESSING_HEADS = 3
LEAST_WORDS = 2  # on each side. With fewer, there is nothing to choose between


class Block:
    """A relation's sources by its outputs, less each output's mean over the sources."""

    def __init__(self, pairs: Sequence[IdPair]) -> None:
        self.sources, rows = np.unique([source for source, _ in pairs], return_inverse=True)
        self.outs, columns = np.unique([out for _, out in pairs], return_inverse=True)
        self.is_pair = np.zeros((len(self.sources), len(self.outs)), bool)
        self.is_pair[rows, columns] = True
        self.chance = float(self.is_pair.mean())  # the accuracy of guessing

    def entries(self, circuit: FactoredCircuit) -> NDArray[np.float32]:
        block = np.asarray(circuit.block(self.sources, self.outs))
        centred: NDArray[np.float32] = block - block.mean(axis=0)
        return centred

    def score(self, circuit: FactoredCircuit) -> tuple[float, float]:
        """Accuracy and margin. A tie is a miss, so that a head which writes nothing scores 0."""
        entries = self.entries(circuit)
        best_right = np.where(self.is_pair, entries, -np.inf).max(axis=1)
        best_wrong = np.where(self.is_pair, -np.inf, entries).max(axis=1)
        return float((best_right > best_wrong).mean()), float(entries[self.is_pair].mean())

    def luck(self, accuracy: float) -> float:
        """The chance of guessing at least so well: Chernoff's bound on the binomial's tail."""
        if accuracy <= self.chance:
            return 1.0
        divergence = accuracy * math.log(accuracy / self.chance)
        if accuracy < 1:
            divergence += (1 - accuracy) * math.log((1 - accuracy) / (1 - self.chance))
        return math.exp(-len(self.sources) * divergence)


class HeadScore(NamedTuple):
    """A row of `HEADS`, less the relation's name."""

    layer: int
    head: int
    accuracy: float
    reversed_accuracy: float
    margin: float
    chance: float
    verdict: str | None
    doubt: str | None


def _is_outdone(score: HeadScore, others: list[HeadScore], one_pair: float) -> bool:
    """A faint head does not earn a verdict by one pair, where a far stronger one just misses it."""
    return score.verdict is not None and any(
        other.verdict is None
        and other.accuracy >= score.accuracy - one_pair
        and other.margin >= FAR_STRONGER * score.margin
        for other in others
    )


def score_heads(
    factors: Factors, pairs: Sequence[IdPair], heads: list[Head], least: float
) -> pd.DataFrame:
    """The best first: by accuracy, then those that know the direction, then by margin."""
    forward = Block(pairs)
    backward = Block([(out, source) for source, out in pairs])
    rows = []
    for head in heads:
        circuit = factors.ov(head)
        accuracy, margin = forward.score(circuit)
        reversed_accuracy, _ = backward.score(circuit)
        verdict = doubt = None
        if accuracy < least:
            doubt = f"it gets under {least:.0%} of the pairs right"
        elif forward.luck(accuracy) * len(heads) > LUCK:
            doubt = "with so few pairs, some head could do as well by luck"
        else:
            verdict = "one way" if accuracy - reversed_accuracy >= ONE_WAY else "both ways"
        scores = (accuracy, reversed_accuracy, margin, forward.chance)
        rows.append(HeadScore(*head, *scores, verdict, doubt))
    one_pair = 1.5 / len(forward.sources)  # in accuracy, with room for rounding
    rows = [
        row._replace(verdict=None, doubt=OUTDONE) if _is_outdone(row, rows, one_pair) else row
        for row in rows
    ]
    rows.sort(key=lambda row: (-row.accuracy, row.verdict != "one way", -row.margin))
    return pd.DataFrame(rows, columns=[name for name in HEADS.columns if name != "relation"])


def _single_tokens(vocabulary: Vocabulary, pairs: list[WordPair]) -> dict[WordPair, IdPair]:
    """The ids of the pairs in which both words are one token."""
    ids = {}
    for source, out in pairs:
        source_ids = vocabulary.pieces(source)
        out_ids = vocabulary.pieces(out)
        if len(source_ids) == len(out_ids) == 1:
            ids[source, out] = (source_ids[0], out_ids[0])
    return ids


def _guesses(factors: Factors, head: Head, ids: dict[WordPair, IdPair]) -> dict[str, str]:
    """The output that the head raises most for each source."""
    block = Block(list(ids.values()))
    best = block.outs[block.entries(factors.ov(head)).argmax(axis=1)]
    guess_of = dict(zip(block.sources.tolist(), best.tolist(), strict=True))
    labels = factors.vocabulary.labels
    return {word: labels[guess_of[source]] for (word, _), (source, _) in ids.items()}


def _relation(
    factors: Factors, name: str, words: list[WordPair], params: RelationsParams
) -> Iterator[Rows]:
    spaced = [(f" {source}", f" {out}") for source, out in dict.fromkeys(words)]
    ids = _single_tokens(factors.vocabulary, spaced)
    id_pairs = list(ids.values())
    guesses = {}
    n_sources = len({source for source, _ in id_pairs})
    n_outputs = len({out for _, out in id_pairs})
    if min(n_sources, n_outputs) >= LEAST_WORDS and factors.arch.n_layers:
        heads = score_heads(factors, id_pairs, factors.arch.heads(), params.accuracy)
        yield HEADS.rows(heads.assign(relation=name))
        leaders = map(Head, heads["layer"][:GUESSING_HEADS], heads["head"])
        by_head = {head: _guesses(factors, head, ids) for head in leaders}
        guesses = next(iter(by_head.values()))
        yield GUESSES.rows(
            [
                {"relation": name, **head._asdict(), "source": source, "guess": guess}
                for head, own in by_head.items()
                for source, guess in own.items()
            ]
        )
    used = {(source, out): guesses[source] for source, out in ids if guesses}
    rows = [(name, *pair, pair in used, used.get(pair)) for pair in spaced]
    yield PAIRS.rows(pd.DataFrame(rows, columns=list(PAIRS.columns)))


def analyse(
    factors: Factors, relations: Mapping[str, list[WordPair]], params: RelationsParams
) -> Iterator[Rows]:
    yield HEADS.rows()
    yield PAIRS.rows()
    yield GUESSES.rows()
    for name, words in relations.items():
        yield from _relation(factors, name, words, params)
