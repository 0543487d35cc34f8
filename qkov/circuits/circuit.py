"""A circuit: a table of tokens by tokens, kept as two thin factors and never stored whole.

The arrays are torch's in the stages, and numpy's in the look-ups that must start quickly.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from qkov.circuits.arrays import Array, as_numpy, double, library, times

Ids = Any  # a list, array or slice of token ids
EVERY = slice(None)


class Tokens:
    """A vector for each token: an embedding, or the unembedding turned round."""

    def __init__(self, vectors: Array) -> None:
        self.vectors = vectors
        self._products: dict[Tokens, Array] = {}

    def product(self, other: "Tokens") -> Array:
        """self.T @ other: the only sum over the vocabulary, which every head then shares."""
        if other not in self._products:
            blocks = (slice(start, start + 4096) for start in range(0, len(self.vectors), 4096))
            parts = (double(self.vectors[block].T @ other.vectors[block]) for block in blocks)
            self._products[other] = sum(parts)
        return self._products[other]


@dataclass(frozen=True)
class Factor:
    """Tokens times a matrix, multiplied out only for those that are asked for."""

    tokens: Tokens
    matrix: Array = None  # [d_model, rank]; without one, the tokens' own vectors
    scales: Array = None  # [token]: what a norm on queries or keys divides each row by

    def __len__(self) -> int:
        return len(self.tokens.vectors)

    def __getitem__(self, ids: Ids) -> Array:
        vectors = self.tokens.vectors[ids]
        rows = vectors if self.matrix is None else times(vectors, self.matrix)
        return rows if self.scales is None else rows / self.scales[ids][..., None]

    @cached_property
    def whole(self) -> Array:
        return self[EVERY]

    def in_stream(self, vectors: Array) -> Array:
        """What to multiply a token's own vector by, for its factor's product with `vectors`."""
        return vectors if self.matrix is None else vectors @ self.matrix.T


@dataclass(frozen=True)
class FactoredCircuit:
    """The entry for (source, token) is sources[source] . targets[token]."""

    sources: Factor
    targets: Factor

    @property
    def T(self) -> "FactoredCircuit":
        return FactoredCircuit(self.targets, self.sources)

    def __add__(self, other: "FactoredCircuit") -> "FactoredCircuit":
        """The sum of two circuits over the same tokens, which has both their ranks."""
        join = library(self.sources.matrix).concatenate
        sides = (self.sources, other.sources), (self.targets, other.targets)
        return FactoredCircuit(
            *(Factor(a.tokens, join([a.matrix, b.matrix], axis=1)) for a, b in sides)
        )

    def scaled(self, by: float) -> "FactoredCircuit":
        return FactoredCircuit(replace(self.sources, matrix=self.sources.matrix * by), self.targets)

    def block(self, sources: Ids, targets: Ids) -> Array:
        return self.sources[sources] @ self.targets[targets].T

    def rows(self, sources: Ids) -> Array:
        """Whole rows, for a few sources."""
        return rows_of([self], sources)[0]

    def row_norms(self) -> Array:
        """The size of each source's row, less the mean row."""
        rows = self.sources.whole - self.sources.whole.mean(0)
        gram = library(rows).asarray(_inner(self.targets, self.targets), dtype=rows.dtype)
        return ((rows @ gram) * rows).sum(1).clip(min=0) ** 0.5

    def top(self, sources: Ids, k: int) -> tuple[Array, Array]:
        """The k largest entries of many rows and their token ids, by the compiled scan."""
        from qkov.kernels.topk import top_k

        return top_k(self.sources[sources], self.targets.whole, k)

    def weighted_top(
        self, sources: Ids, k: int, weights: Array, beside: int | None
    ) -> tuple[Array, Array]:
        """As `top`, less the row of `beside`, and with positive entries times their weights."""
        from qkov.kernels.weighted import weighted_top_k

        rows = self.sources[sources]
        if beside is not None:
            rows = (rows - self.sources[beside]) * (sources != beside)[:, None]
        return weighted_top_k(rows, self.targets.whole, weights, k)

    def copying(self, tokens: Ids, k: int) -> dict[str, float]:
        """What the circuit does to each token's own entry. Ranks are for `tokens` alone."""
        from qkov.kernels.selfrank import self_rank

        rows, columns = self.sources.whole, self.targets.whole.contiguous()
        diagonal = library(rows).linalg.vecdot(rows, columns)
        above = self_rank(rows[tokens], columns, tokens, k)
        below = self_rank(-rows[tokens], columns, tokens, k)
        return {
            "diagonal_sum": float(diagonal.double().sum()),
            "diagonal_positive": float((diagonal > 0).double().mean()),
            "top1_self": float((above == 0).double().mean()),
            "topk_self": float((above < k).double().mean()),
            "bottomk_self": float((below < k).double().mean()),
        }

    def eigenvalues(self) -> Array:
        """The eigenvalues less the structural zeros, largest first.

        AB and BA have the same non-zero eigenvalues, so a matrix of the circuit's rank stands in
        for one of the vocabulary's size.
        """
        values = library(self.sources.matrix).linalg.eigvals(_inner(self.targets, self.sources))
        return values[np.argsort(-as_numpy(abs(values)), kind="stable")]

    def svd(self, k: int) -> tuple[Array, Array, Array]:
        """The k largest singular values, between their vectors over the sources and the targets.

        With each factor written as QR, the small R's hold all the singular values.
        """
        linalg = library(self.sources.matrix).linalg
        (left, R), (right, S) = (linalg.qr(double(x.whole)) for x in (self.sources, self.targets))
        U, values, V_T = linalg.svd(R @ S.T)
        return left @ U[:, :k], values[:k], right @ V_T[:k].T

    def copy_score(self) -> float:
        """1 if all eigenvalues are positive, -1 if all are negative, NaN if all are zero."""
        values = self.eigenvalues()
        return float(values.real.sum() / abs(values).sum()) if values.any() else float("nan")


def _inner(left: Factor, right: Factor) -> Array:
    """left.T @ right, in float64."""
    if left.scales is not None or right.scales is not None:
        return double(left.whole).T @ double(right.whole)
    return double(left.matrix).T @ left.tokens.product(right.tokens) @ double(right.matrix)


def rows_of(circuits: Sequence[FactoredCircuit], sources: Ids) -> Array:
    """[circuit, source, token], for circuits whose targets are made from the same tokens.

    A row is first a direction in the residual stream, so one pass over the vocabulary serves all
    the heads of a layer, and none of them is expanded.
    """
    vectors = circuits[0].targets.tokens.vectors
    directions = [one.targets.in_stream(one.sources[sources]) for one in circuits]
    rows = times(library(vectors).concatenate(directions), vectors.T)
    rows = rows.reshape(len(circuits), -1, len(vectors))
    for one, its_rows in zip(circuits, rows, strict=True):
        if one.targets.scales is not None:
            its_rows /= one.targets.scales
    return rows


def largest(rows: Array, k: int) -> tuple[Array, Array]:
    """The k largest entries of whole rows, in order, and their ids. Ties go to the lower id."""
    rows = as_numpy(rows)
    ids = np.empty((*rows.shape[:-1], k), np.int64)
    for place in np.ndindex(rows.shape[:-1]):
        row = rows[place]
        above = np.flatnonzero(row >= np.partition(row, -k)[-k])
        ids[place] = above[np.argsort(-row[above], kind="stable")[:k]]
    return np.take_along_axis(rows, ids, -1), ids


def top_of(circuits: Sequence[FactoredCircuit], sources: Ids, k: int) -> list[tuple[Array, Array]]:
    """Each circuit's `top` for a few sources, by way of `rows_of`."""
    parts = [largest(rows_of(circuits, sources[n : n + 16]), k) for n in range(0, len(sources), 16)]
    scores, ids = (np.concatenate(side, axis=1) for side in zip(*parts, strict=True))
    return list(zip(scores, ids, strict=True))
