"""A circuit: a table of tokens by tokens, kept as two thin factors and never stored whole.

The arrays are torch's in the stages, and numpy's in the look-ups that must start quickly.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import NDArray

from qkov.circuits.arrays import Array, as_numpy, double, library, rows_at, times

if TYPE_CHECKING:
    from torch import Tensor

TokenIds: TypeAlias = "list[int] | NDArray[np.int64] | Tensor"
EVERY = slice(None)  # in place of token ids
SUMMED_IN_FLOAT32 = 4096  # tokens; the sums of such blocks are added in float64
WHOLE_ROWS_AT_ONCE = 16  # of each circuit


class Tokens:
    """A vector for each token: an embedding, or the unembedding turned round."""

    def __init__(self, vectors: Array) -> None:
        self.vectors = vectors
        self._products: dict[Tokens, Array] = {}

    def product(self, other: Tokens) -> Array:
        """self.T @ other: the only sum over the vocabulary, which every head then shares."""
        if other not in self._products:
            total = 0
            for start in range(0, len(self.vectors), SUMMED_IN_FLOAT32):
                block = slice(start, start + SUMMED_IN_FLOAT32)
                total += double(self.vectors[block].T @ other.vectors[block])
            self._products[other] = total
        return self._products[other]


@dataclass(frozen=True)
class Factor:
    """Tokens times a matrix, multiplied out only for those that are asked for."""

    tokens: Tokens
    matrix: Array = None  # [d_model, rank]; without one, the tokens' own vectors
    scales: Array = None  # [token]: what a norm on queries or keys divides each row by

    def __len__(self) -> int:
        return len(self.tokens.vectors)

    def __getitem__(self, ids: TokenIds | slice | int) -> Array:
        vectors = rows_at(self.tokens.vectors, ids)
        rows = vectors if self.matrix is None else times(vectors, self.matrix)
        return rows if self.scales is None else rows / self.scales[ids][..., None]

    @cached_property
    def whole(self) -> Array:
        return self[EVERY]

    def in_stream(self, vectors: Array) -> Array:
        """What to multiply a token's own vector by, for its factor's product with `vectors`."""
        return vectors if self.matrix is None else vectors @ self.matrix.T

    def beside(self, other: Factor) -> Factor:
        """This factor's columns, and then those of another over the same tokens."""
        joined = library(self.matrix).concatenate([self.matrix, other.matrix], axis=1)
        return Factor(self.tokens, joined)

    def inner(self, other: Factor) -> Array:
        """self.T @ other, in float64."""
        if self.scales is not None or other.scales is not None:
            return double(self.whole).T @ double(other.whole)
        return double(self.matrix).T @ self.tokens.product(other.tokens) @ double(other.matrix)


@dataclass(frozen=True)
class FactoredCircuit:
    """The entry for (source, token) is sources[source] . targets[token]."""

    sources: Factor
    targets: Factor

    @property
    def T(self) -> FactoredCircuit:
        return FactoredCircuit(self.targets, self.sources)

    def __add__(self, other: FactoredCircuit) -> FactoredCircuit:
        """The sum of two circuits over the same tokens, which has both their ranks."""
        sources = self.sources.beside(other.sources)
        targets = self.targets.beside(other.targets)
        return FactoredCircuit(sources, targets)

    def scaled(self, by: float) -> FactoredCircuit:
        sources = replace(self.sources, matrix=self.sources.matrix * by)
        return FactoredCircuit(sources, self.targets)

    def block(self, sources: TokenIds | slice, targets: TokenIds | slice) -> Array:
        return self.sources[sources] @ self.targets[targets].T

    def rows(self, sources: TokenIds | slice) -> Array:
        """Whole rows, for a few sources."""
        return rows_of([self], sources)[0]

    def row_norms(self) -> Array:
        """The size of each source's row, less the mean row."""
        centred = self.sources.whole - self.sources.whole.mean(0)
        gram = library(centred).asarray(self.targets.inner(self.targets), dtype=centred.dtype)
        squares = ((centred @ gram) * centred).sum(1)
        return squares.clip(min=0) ** 0.5

    def top(self, sources: TokenIds | slice, k: int) -> tuple[Tensor, Tensor]:
        """The k largest entries of many rows and their token ids, by the compiled scan."""
        from qkov.kernels.topk import top_k

        return top_k(self.sources[sources], self.targets.whole, k)

    def weighted_top(
        self, sources: Tensor, k: int, weights: Tensor, beside: int | None
    ) -> tuple[Tensor, Tensor]:
        """As `top`, less the row of `beside`, and with positive entries times their weights."""
        from qkov.kernels.topk import weighted_top_k

        rows = self.sources[sources]
        if beside is not None:
            is_other = sources != beside  # its own row is 0, whatever the rounding
            rows = (rows - self.sources[beside]) * is_other[:, None]
        return weighted_top_k(rows, self.targets.whole, weights, k)

    def copying(self, tokens: Tensor, k: int) -> dict[str, float]:
        """What the circuit does to each token's own entry. Ranks are for `tokens` alone."""
        from qkov.kernels.topk import self_rank

        rows = self.sources.whole
        columns = self.targets.whole.contiguous()
        diagonal = library(rows).linalg.vecdot(rows, columns)
        n_above = self_rank(rows[tokens], columns, tokens, k)
        n_below = self_rank(-rows[tokens], columns, tokens, k)
        return {
            "diagonal_sum": float(diagonal.double().sum()),
            "diagonal_positive": _share(diagonal > 0),
            "top1_self": _share(n_above == 0),
            "topk_self": _share(n_above < k),
            "bottomk_self": _share(n_below < k),
        }

    def eigenvalues(self) -> Array:
        """The eigenvalues less the structural zeros, largest first.

        AB and BA have the same non-zero eigenvalues, so a matrix of the circuit's rank stands in
        for one of the vocabulary's size.
        """
        values = library(self.sources.matrix).linalg.eigvals(self.targets.inner(self.sources))
        return values[np.argsort(-as_numpy(abs(values)), kind="stable")]

    def svd(self, k: int) -> tuple[Array, Array, Array]:
        """The k largest singular values, between their vectors over the sources and the targets.

        With each factor written as QR, the small R's hold all the singular values. A pair of
        vectors could both be negated, so the sources' entry of the largest size is made positive.
        """
        linalg = library(self.sources.matrix).linalg
        Q_sources, R_sources = linalg.qr(double(self.sources.whole))
        Q_targets, R_targets = linalg.qr(double(self.targets.whole))
        U, values, V_T = linalg.svd(R_sources @ R_targets.T)
        over_sources = Q_sources @ U[:, :k]
        over_targets = Q_targets @ V_T[:k].T
        strongest = abs(over_sources).argmax(0)
        signs = library(U).sign(over_sources[strongest].diagonal())
        return over_sources * signs, values[:k], over_targets * signs

    def copy_score(self) -> float:
        return copy_score_of(self.eigenvalues())


def copy_score_of(eigenvalues: Array) -> float:
    """1 if all eigenvalues are positive, -1 if all are negative, NaN if all are zero."""
    if not eigenvalues.any():
        return float("nan")
    return float(eigenvalues.real.sum() / abs(eigenvalues).sum())


def _share(holds: Tensor) -> float:
    return float(holds.double().mean())


def rows_of(circuits: Sequence[FactoredCircuit], sources: TokenIds | slice) -> Array:
    """[circuit, source, token], for circuits whose targets are made from the same tokens.

    A row is first a direction in the residual stream, so one pass over the vocabulary serves all
    the heads of a layer, and none of them is expanded.
    """
    vectors = circuits[0].targets.tokens.vectors
    directions = [circuit.targets.in_stream(circuit.sources[sources]) for circuit in circuits]
    rows = times(library(vectors).concatenate(directions), vectors.T)
    rows = rows.reshape(len(circuits), -1, len(vectors))
    for circuit, its_rows in zip(circuits, rows, strict=True):
        if circuit.targets.scales is not None:
            its_rows /= circuit.targets.scales
    return rows


def largest(rows: Array, k: int) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """The k largest entries of whole rows, in order, and their ids. Ties go to the lower id."""
    rows = as_numpy(rows)
    ids = np.empty((*rows.shape[:-1], k), np.int64)
    for place in np.ndindex(rows.shape[:-1]):
        row = rows[place]
        kth_largest = np.partition(row, -k)[-k]
        candidates = np.flatnonzero(row >= kth_largest)
        ids[place] = candidates[np.argsort(-row[candidates], kind="stable")[:k]]
    return np.take_along_axis(rows, ids, axis=-1), ids


def top_of(
    circuits: Sequence[FactoredCircuit], sources: TokenIds, k: int
) -> list[tuple[NDArray[np.float32], NDArray[np.int64]]]:
    """Each circuit's `top` for a few sources, by way of `rows_of`."""
    score_parts = []
    id_parts = []
    for start in range(0, len(sources), WHOLE_ROWS_AT_ONCE):
        rows = rows_of(circuits, sources[start : start + WHOLE_ROWS_AT_ONCE])
        scores, ids = largest(rows, k)
        score_parts.append(scores)
        id_parts.append(ids)
    scores = np.concatenate(score_parts, axis=1)
    ids = np.concatenate(id_parts, axis=1)
    return list(zip(scores, ids, strict=True))
