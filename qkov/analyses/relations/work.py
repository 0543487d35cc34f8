"""It needs only numpy, so that `qkov query` can use it too."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from qkov.analyses.relations.params import RelationsParams
from qkov.analyses.relations.tables import HEADS, PAIRS
from qkov.circuits.circuit import FactoredCircuit
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.store.table import Rows

Pairs = Sequence[tuple[int, int]]
LUCK = 0.01  # the most chance that any head of the model does so well by guessing
ONE_WAY = 0.5  # how much lower the reversed accuracy must be
LEAST_PAIRS = 2


class Block:
    """A relation's sources by its outputs, less each output's mean over the sources."""

    def __init__(self, pairs: Pairs) -> None:
        self.sources, rows = np.unique([source for source, _ in pairs], return_inverse=True)
        self.outs, columns = np.unique([out for _, out in pairs], return_inverse=True)
        self.own = np.zeros((len(self.sources), len(self.outs)), bool)
        self.own[rows, columns] = True

    def entries(self, circuit: FactoredCircuit) -> Any:
        block = np.asarray(circuit.block(self.sources, self.outs))
        return block - block.mean(0)

    def score(self, circuit: FactoredCircuit) -> tuple[float, float]:
        """Accuracy and margin. A tie is a miss, so that a head which writes nothing scores 0."""
        entries = self.entries(circuit)
        own, others = (np.where(x, entries, -np.inf).max(1) for x in (self.own, ~self.own))
        return float((own > others).mean()), float(entries[self.own].mean())

    def luck(self, accuracy: float) -> float:
        """The chance of guessing at least so well: Chernoff's bound on the binomial's tail."""
        chance = float(self.own.mean())
        if accuracy <= chance:
            return 1.0
        misses = (1 - accuracy) * math.log((1 - accuracy) / (1 - chance)) if accuracy < 1 else 0
        return math.exp(-len(self.own) * (accuracy * math.log(accuracy / chance) + misses))


def score_heads(factors: Factors, pairs: Pairs, heads: list[Head], least: float) -> pd.DataFrame:
    """The best first: by accuracy, then those that know the direction, then by margin."""
    forward, backward, rows = Block(pairs), Block([(b, a) for a, b in pairs]), []
    for head in heads:
        (accuracy, margin), (turned, _) = (x.score(factors.ov(head)) for x in (forward, backward))
        is_clear = accuracy >= least and forward.luck(accuracy) * len(heads) <= LUCK
        verdict = "one way" if accuracy - turned >= ONE_WAY else "both ways"
        rows.append(
            (*head, accuracy, turned, margin, forward.own.mean(), verdict if is_clear else None)
        )
    rows.sort(key=lambda row: (-row[2], row[-1] != "one way", -row[4]))
    return pd.DataFrame(rows, columns=list(HEADS.columns)[1:])


def _relation(
    factors: Factors, name: str, words: list[tuple[str, str]], params: RelationsParams
) -> Iterator[Rows]:
    vocabulary, spaced = factors.vocabulary, [(f" {a}", f" {b}") for a, b in dict.fromkeys(words)]
    cut = {pair: [vocabulary.pieces(word) for word in pair] for pair in spaced}
    ids = {pair: (a[0], b[0]) for pair, (a, b) in cut.items() if len(a) == len(b) == 1}
    guesses = {}
    if len({out for _, out in ids.values()}) >= LEAST_PAIRS and factors.arch.n_layers:
        heads = score_heads(factors, list(ids.values()), factors.arch.heads(), params.accuracy)
        yield HEADS.rows(heads.assign(relation=name))
        block, best = Block(list(ids.values())), Head(heads["layer"][0], heads["head"][0])
        tops = block.outs[block.entries(factors.ov(best)).argmax(1)]
        top_of = dict(zip(block.sources.tolist(), tops, strict=True))
        guesses = {pair: vocabulary.labels[top_of[source]] for pair, (source, _) in ids.items()}
    rows = [(name, *pair, pair in guesses, guesses.get(pair)) for pair in spaced]
    yield PAIRS.rows(pd.DataFrame(rows, columns=list(PAIRS.columns)))


def analyse(
    factors: Factors, relations: Mapping[str, list[tuple[str, str]]], params: RelationsParams
) -> Iterator[Rows]:
    yield from (HEADS.rows(), PAIRS.rows())
    for name, words in relations.items():
        yield from _relation(factors, name, words, params)
