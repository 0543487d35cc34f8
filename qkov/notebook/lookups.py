"""Look-ups by token, which start quickly."""

import warnings
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import groupby
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from qkov.circuits.architecture import FACTORS
from qkov.circuits.arrays import Array
from qkov.circuits.circuit import largest, rows_of
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.circuits.vocabulary import check_k, quote
from qkov.freshness import warn_if_stale
from qkov.measures.description import DESCRIPTION, Description, load_description, required
from qkov.notebook.arguments import Heads, Token, Tokens, chosen_heads, token_id, token_ids
from qkov.runtime.errors import QkovError


class Lookups:
    """Exact entries of every head's circuits, from the stored factors and with numpy alone.

    The `by_` methods give the `k` largest entries, or the most negative, as rows of: circuit,
    layer, head, rank, source_id, source, token_id, token, score. `token` is the destination in a
    QK row and the output in an OV row. The `k` are the best over all of `heads`, or with
    `per_head` the best of each. Several tokens get `k` each.
    With `fitted`, QK rows are ranked by lift.
    """

    def __init__(self, project: str | PathLike[str] = ".") -> None:
        self._project = Path(project)
        self._factors = Factors.load(Path(project) / FACTORS, numpy=True)
        self._arch, self._vocabulary = self._factors.arch, self._factors.vocabulary
        self.model: str = self._arch.source["name"]
        warn_if_stale(self._project, ("fetch", "factor", "corpus", "describe"))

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
        sides = ["lift" if fitted else "qk", "ov"]
        return self._ask(sides, source, "source", heads, k, negative, per_head)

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
        sides = ["lift" if fitted else "qk"]
        return self._ask(sides, destination, "destination", heads, k, negative, per_head)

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
        return self._ask(["ov"], output, "output", heads, k, negative, per_head)

    def score_pairs(
        self, pairs: Iterable[tuple[Token, Token]], heads: Heads = "all"
    ) -> pd.DataFrame:
        """For each head and (source, output): the OV entry, and its rank in the source's row.

        Rows of: layer, head, source_id, source, token_id, token, score, rank.
        """
        vocabulary, pairs = self._vocabulary, list(pairs)
        ids = [
            (token_id(vocabulary, a, "source"), token_id(vocabulary, b, "output")) for a, b in pairs
        ]
        words = [
            word for pair in pairs for word in pair if isinstance(word, str) and word[0].isalpha()
        ]
        if bare := [word for word in words if len(vocabulary.pieces(f" {word}")) == 1]:
            warnings.warn(
                f"{quote(bare[0])} is read with no space before it, as at the start of a line. In "
                f"mid-sentence, and in `qkov query --pairs`, it is {quote(' ' + bare[0])}.",
                stacklevel=2,
            )
        rows, labels, chosen = [], vocabulary.labels, chosen_heads(self._arch, heads)
        for start in range(0, len(ids), 64):
            sources, outputs = zip(*ids[start : start + 64], strict=True)
            for head, scores in self._scores("ov", list(sources), True, chosen):
                for source, out, row in zip(sources, outputs, scores, strict=True):
                    rank = 1 + (row[:out] >= row[out]).sum() + (row[out:] > row[out]).sum()
                    rows.append((*head, source, labels[source], out, labels[out], row[out], rank))
        columns = ["layer", "head", "source_id", "source", "token_id", "token", "score", "rank"]
        return pd.DataFrame(rows, columns=columns)

    def pieces(self, text: str) -> list[str]:
        """The tokens that the model cuts `text` into."""
        return [self._vocabulary.labels[token] for token in self._vocabulary.pieces(text)]

    @cached_property
    def _description(self) -> Description:
        stored = load_description(self._project / DESCRIPTION, numpy=True)
        return required(stored, "The fitted ranking")

    def _lifts(self, head: Head, token: int, is_source: bool) -> Array:
        """A row or a column over all tokens. Those that are no destination have NaN."""
        lift = self._description.lift(self._factors, head)
        if is_source:
            row = np.full(self._arch.vocab, np.nan, np.float32)
            row[lift.destinations] = lift.rows([token])[0]
            return row[None]
        if token not in lift.destinations:
            raise QkovError(
                f"destination: the fitted ranking has only the {len(lift.destinations):,} "
                "commonest tokens as destinations. Ask without it, or choose a commoner token."
            )
        return lift.column(int(np.argmax(lift.destinations == token)))[None]

    def _ask(
        self,
        sides: list[str],
        tokens: Tokens,
        role: str,
        heads: Heads,
        k: int,
        negative: bool,
        per_head: bool,
    ) -> pd.DataFrame:
        ids, chosen = token_ids(self._vocabulary, tokens, role), chosen_heads(self._arch, heads)
        tables = [
            self._top(side, token, role == "source", chosen, k, negative, per_head)
            for token in ids
            for side in sides
        ]
        return pd.concat(tables, ignore_index=True)

    def _scores(
        self, circuit: str, tokens: list[int], are_sources: bool, chosen: list[Head]
    ) -> Iterator[tuple[Head, Array]]:
        """Each head's rows for these tokens, or its columns. A layer's heads share one product."""
        if circuit == "lift":
            yield from ((head, self._lifts(head, tokens[0], are_sources)) for head in chosen)
            return
        circuit_of = self._factors.qk if circuit == "qk" else self._factors.ov
        for _, group in groupby(chosen, key=lambda head: head.layer):
            heads = list(group)
            circuits = [one if are_sources else one.T for one in map(circuit_of, heads)]
            yield from zip(heads, rows_of(circuits, tokens), strict=True)

    def _top(
        self,
        circuit: str,
        token: int,
        is_source: bool,
        heads: list[Head],
        k: int,
        negative: bool,
        per_head: bool,
    ) -> pd.DataFrame:
        check_k(k, self._arch.vocab, "k")
        parts, side = [], "ov" if circuit == "ov" else "qk"
        for head, (row,) in self._scores(circuit, [token], is_source, heads):
            _, ids = largest(np.nan_to_num(-row if negative else row, nan=-np.inf), k)
            sources, others = (token, ids) if is_source else (ids, token)
            found = {"source_id": sources, "token_id": others, "score": row[ids]}
            parts.append(pd.DataFrame({"circuit": side, **head._asdict(), **found}).dropna())
        table = pd.concat(parts, ignore_index=True)
        if not per_head:
            table = table.sort_values(
                "score", ascending=negative, kind="stable", ignore_index=True
            ).head(k)
        labels = np.array(self._vocabulary.labels, dtype=object)
        table.insert(
            3,
            "rank",
            1 + (table.groupby(["layer", "head"]).cumcount() if per_head else table.index),
        )
        table.insert(5, "source", labels[table["source_id"]])
        table.insert(7, "token", labels[table["token_id"]])
        return table
