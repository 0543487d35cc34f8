"""Multiplying out a factor of every head, over the whole vocabulary, several heads at a time.

One head's matrix is so narrow that its product mostly waits for the embedding to be read. With
several side by side, each head costs about half as much.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import TYPE_CHECKING

from qkov.circuits.arrays import library, times
from qkov.circuits.circuit import Factor, Tokens
from qkov.circuits.components import Head

if TYPE_CHECKING:
    from torch import Tensor

BATCH_COLUMNS = 384  # a wider product is no faster, and takes more memory
TOKENS_AT_ONCE = 2048  # so that the product is still in the cache when it is shared out


class Expansions:
    """Each head's factor, multiplied out when it is asked for. Ask in the order of `factors`.

    Only the latest batch is kept. Which heads share a batch does not depend on which are asked
    for, so a stage that resumes rounds as one that never stopped.
    """

    def __init__(self, factors: Mapping[Head, Factor]) -> None:
        self._factors = factors
        self._batch_of = {head: batch for batch in _batches(factors) for head in batch}
        self._latest: dict[Head, Tensor] = {}

    def __getitem__(self, head: Head) -> Factor:
        if head not in self._latest:
            self._latest.clear()
            batch = self._batch_of[head]
            products = _multiply_out([self._factors[member] for member in batch])
            self._latest.update(zip(batch, products, strict=True))
        return Factor(Tokens(self._latest[head]), scales=self._factors[head].scales)


def _batches(factors: Mapping[Head, Factor]) -> Iterator[list[Head]]:
    """Runs of heads whose factors are made from the same tokens, and fit in one product."""
    for _, with_same_tokens in groupby(factors, key=lambda head: factors[head].tokens):
        heads = list(with_same_tokens)
        size = max(1, BATCH_COLUMNS // factors[heads[0]].matrix.shape[1])
        for start in range(0, len(heads), size):
            yield heads[start : start + size]


def _multiply_out(batch: list[Factor]) -> list[Tensor]:
    vectors = batch[0].tokens.vectors
    ranks = [factor.matrix.shape[1] for factor in batch]
    side_by_side = library(vectors).cat([factor.matrix for factor in batch], dim=1)
    products = [vectors.new_empty(len(vectors), rank) for rank in ranks]
    for start in range(0, len(vectors), TOKENS_AT_ONCE):
        block = slice(start, start + TOKENS_AT_ONCE)
        parts = times(vectors[block], side_by_side).split(ranks, dim=1)
        for product, part in zip(products, parts, strict=True):
            product[block] = part
    return products
