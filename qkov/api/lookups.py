"""Look-ups by token, which start quickly."""

import warnings
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby, product
from os import PathLike
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from qkov.api.arguments import Heads, Token, Tokens, chosen_heads, token_id, token_ids
from qkov.api.opened import Opened
from qkov.circuits.circuit import largest, rows_of
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.circuits.vocabulary import check_k, quote
from qkov.freshness import warn_if_stale
from qkov.runtime.errors import QkovError

Floats = NDArray[np.float32]
Kind = Literal["qk", "ov", "lift"]  # of circuit
Role = Literal["source", "destination", "output"]  # of the token that is asked about
PAIRS_AT_ONCE = 64  # each takes a whole row of every head in a layer
PAIR_COLUMNS = ["layer", "head", "source_id", "source", "token_id", "token", "score", "rank"]
TOP_COLUMNS = [
    *("circuit", "layer", "head", "rank"),
    *("source_id", "source", "token_id", "token", "score"),
]


class _Selection(NamedTuple):
    """Which entries a `by_` method gives."""

    k: int
    negative: bool
    per_head: bool


def _rank(row: Floats, token: int) -> int:
    """The place of a token's entry in a row, from 1. Ties go to the lower id."""
    ahead_with_lower_id = (row[:token] >= row[token]).sum()
    ahead_with_higher_id = (row[token:] > row[token]).sum()
    return int(1 + ahead_with_lower_id + ahead_with_higher_id)


class Lookups:
    """Exact entries of every head's circuits, from the stored factors and with numpy alone.

    The `by_` methods give the `k` largest entries, or the most negative, as rows of: circuit,
    layer, head, rank, source_id, source, token_id, token, score. `token` is the destination in a
    QK row and the output in an OV row. The `k` are the best over all of `heads`, or with
    `per_head` the best of each. Several tokens get `k` each.
    With `fitted`, QK rows are ranked by lift.
    """

    def __init__(self, project: str | PathLike[str] = ".") -> None:
        self._opened = Opened(Path(project))
        self._arch = self._factors.arch
        self._vocabulary = self._factors.vocabulary
        self.model: str = self._arch.source["name"]
        warn_if_stale(self._opened.project, ("fetch", "factor", "corpus", "describe"))

    def by_source(
        self,
        source: Tokens,
        heads: Heads = "all",
        k: int = 10,
        *,
        negative: bool = False,
        per_head: bool = False,
        fitted: bool = False,
    ) -> pd.DataFrame:
        """The destinations that attend to a token most, and the outputs that it raises most."""
        kinds: list[Kind] = ["lift" if fitted else "qk", "ov"]
        return self._ask(kinds, source, "source", heads, _Selection(k, negative, per_head))

    def by_destination(
        self,
        destination: Tokens,
        heads: Heads = "all",
        k: int = 10,
        *,
        negative: bool = False,
        per_head: bool = False,
        fitted: bool = False,
    ) -> pd.DataFrame:
        """The sources that a token attends to most."""
        kinds: list[Kind] = ["lift" if fitted else "qk"]
        selection = _Selection(k, negative, per_head)
        return self._ask(kinds, destination, "destination", heads, selection)

    def by_output(
        self,
        output: Tokens,
        heads: Heads = "all",
        k: int = 10,
        *,
        negative: bool = False,
        per_head: bool = False,
    ) -> pd.DataFrame:
        """The sources that raise a token most."""
        return self._ask(["ov"], output, "output", heads, _Selection(k, negative, per_head))

    def score_pairs(
        self, pairs: Iterable[tuple[Token, Token]], heads: Heads = "all"
    ) -> pd.DataFrame:
        """For each head and (source, output): the OV entry, and its rank in the source's row.

        Rows of: layer, head, source_id, source, token_id, token, score, rank.
        """
        pairs = list(pairs)
        labels = self._vocabulary.labels
        id_of = partial(token_id, self._vocabulary)
        ids = [(id_of(source, "source"), id_of(output, "output")) for source, output in pairs]
        self._warn_of_bare_words([word for pair in pairs for word in pair])
        chosen = chosen_heads(self._arch, heads)
        table = []
        for start in range(0, len(ids), PAIRS_AT_ONCE):
            batch = ids[start : start + PAIRS_AT_ONCE]
            sources = [source for source, _ in batch]
            for head, rows in self._scores("ov", sources, "source", chosen):
                for (source, out), row in zip(batch, rows, strict=True):
                    tokens = (source, labels[source], out, labels[out])
                    table.append((*head, *tokens, row[out], _rank(row, out)))
        return pd.DataFrame(table, columns=PAIR_COLUMNS)

    def pieces(self, text: str) -> list[str]:
        """The tokens that the model cuts `text` into."""
        return [self._vocabulary.labels[token] for token in self._vocabulary.pieces(text)]

    @property
    def _factors(self) -> Factors:
        self._opened.require_intact()
        return self._opened.factors

    def _warn_of_bare_words(self, tokens: list[Token]) -> None:
        """Of the first word that lacks a leading space, and would be one token with it."""
        for word in tokens:
            is_bare = isinstance(word, str) and word[0].isalpha()
            if is_bare and len(self._vocabulary.pieces(f" {word}")) == 1:
                warnings.warn(
                    f"{quote(str(word))} is read with no space before it, as at the start of a "
                    "line. In mid-sentence, and in `qkov query --pairs`, it is "
                    f"{quote(f' {word}')}.",
                    stacklevel=3,
                )
                return

    def _lifts(self, head: Head, token: int, role: Role) -> Floats:
        """A row or a column over all tokens. Those that are no destination have NaN."""
        lift = self._opened.description("The fitted ranking").lift(self._factors, head)
        if role == "source":
            row = np.full(self._arch.vocab, np.nan, np.float32)
            row[lift.destinations] = lift.rows([token])[0]
            return row
        if token not in lift.destinations:
            raise QkovError(
                f"destination: the fitted ranking has only the {len(lift.destinations):,} "
                "commonest tokens as destinations. Ask without it, or choose a commoner token."
            )
        place = int(np.argmax(lift.destinations == token))
        column: Floats = lift.column(place)
        return column

    def _scores(
        self, kind: Kind, tokens: list[int], role: Role, chosen: list[Head]
    ) -> Iterator[tuple[Head, Floats]]:
        """Each head's rows for these tokens, or its columns. A layer's heads share one product."""
        if kind == "lift":
            for head in chosen:
                yield head, np.stack([self._lifts(head, token, role) for token in tokens])
            return
        circuit_of = self._factors.qk if kind == "qk" else self._factors.ov
        for _, of_layer in groupby(chosen, key=lambda head: head.layer):
            heads = list(of_layer)
            circuits = [circuit_of(head) for head in heads]
            if role != "source":
                circuits = [circuit.T for circuit in circuits]
            yield from zip(heads, rows_of(circuits, tokens), strict=True)

    def _ask(
        self, kinds: list[Kind], tokens: Tokens, role: Role, heads: Heads, selection: _Selection
    ) -> pd.DataFrame:
        ids = token_ids(self._vocabulary, tokens, role)
        chosen = chosen_heads(self._arch, heads)
        check_k(selection.k, self._arch.vocab, "k")
        tables = []
        for token, kind in product(ids, kinds):
            best_of_each = self._best_of_each(kind, token, role, chosen, selection)
            tables.append(_ranked(best_of_each, selection))
        table = pd.concat(tables, ignore_index=True)
        labels = np.array(self._vocabulary.labels, dtype=object)
        table["source"] = labels[table["source_id"]]
        table["token"] = labels[table["token_id"]]
        return table[TOP_COLUMNS]

    def _best_of_each(
        self, kind: Kind, token: int, role: Role, heads: list[Head], selection: _Selection
    ) -> pd.DataFrame:
        """Each head's k best entries for one token."""
        parts = []
        for head, (scores,) in self._scores(kind, [token], role, heads):
            signed = -scores if selection.negative else scores
            _, others = largest(np.nan_to_num(signed, nan=-np.inf), selection.k)
            columns = {
                "circuit": "ov" if kind == "ov" else "qk",
                **head._asdict(),
                "source_id": token if role == "source" else others,
                "token_id": others if role == "source" else token,
                "score": scores[others],
            }
            parts.append(pd.DataFrame(columns).dropna())
        return pd.concat(parts, ignore_index=True)


def _ranked(best_of_each: pd.DataFrame, selection: _Selection) -> pd.DataFrame:
    """With a rank within each head, or cut to the k best over all heads, and ranked among those."""
    if selection.per_head:
        return best_of_each.assign(rank=1 + best_of_each.groupby(["layer", "head"]).cumcount())
    best = best_of_each.sort_values(
        "score", ascending=selection.negative, kind="stable", ignore_index=True
    ).head(selection.k)
    return best.assign(rank=1 + best.index)
