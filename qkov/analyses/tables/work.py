"""Exact top-k rows of the circuits, a head and a block of sources at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from jaxtyping import Float, Int
from numpy.typing import NDArray
from torch import Tensor

from qkov.core.factors import Factors
from qkov.core.heads import Head
from qkov.kernels.ranking import FREQUENCY_POWER, weighted_top_k
from qkov.kernels.topk import top_k

ENTRIES = "source_id:int source:label rank:int token_id:int token:label score:float"
BLOCK_ENTRIES = 600_000  # sources x k held at once, which is also a Parquet row group
Block = dict[str, Tensor]  # sources; qk and ov, the scores; qk_ids and ov_ids


def source_blocks(sources: Int[Tensor, " n"], k: int) -> tuple[Tensor, ...]:
    return tuple(sources.split(max(1, BLOCK_ENTRIES // k)))


def project(
    E: Float[Tensor, "vocab d_model"], ids: Int[Tensor, " n"], W: Float[Tensor, "d_model d"]
) -> Float[Tensor, "n d"]:
    """E[ids] @ W, without a large copy of E."""
    return torch.cat([E[part] @ W for part in ids.split(2048)])


@dataclass(frozen=True)
class Tabulator:
    factors: Factors
    p: Float[Tensor, " vocab"]
    k: int
    ranking: str
    device: torch.device

    def head(self, head: Head, sources: Int[Tensor, " n"]) -> Iterator[Block]:
        weights, E = self.factors.weights, self.factors.E(head.layer)
        queries = E @ self.factors.W_query[head]
        outputs = (weights.W_O[head] @ weights.W_U).T.contiguous()
        both = torch.cat([weights.W_K[head], weights.W_V[head]], dim=1)
        for part in source_blocks(sources, self.k):
            keys, values = project(E, part, both).chunk(2, dim=1)
            if self.ranking == "paper":
                if (bos := weights.arch.bos) is not None:
                    # Subtracting each destination's score for BOS is subtracting BOS's key.
                    keys = (keys - E[bos] @ weights.W_K[head]) * (part != bos)[:, None]
                qk = weighted_top_k(keys, queries, self.p**FREQUENCY_POWER, self.k, self.device)
            else:
                qk = top_k(keys, queries, self.k, self.device)
            ov = top_k(values, outputs, self.k, self.device)
            yield {"sources": part, "qk": qk[0], "qk_ids": qk[1], "ov": ov[0], "ov_ids": ov[1]}

    def bigrams(self, sources: Int[Tensor, " n"]) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        outputs = self.factors.weights.W_U.T.contiguous()
        for part in source_blocks(sources, max(self.k, 40)):  # these rows are d_model wide
            rows = self.factors.embeddings["normed"][part]
            yield part, *top_k(rows, outputs, self.k, self.device)


def _labelled(labels: pa.Array, ids: NDArray[np.int64]) -> pa.Array:
    """Each label that is used, once, so that Parquet has no strings to hash."""
    used = np.zeros(len(labels), bool)
    used[ids] = True
    places = used.cumsum(dtype=np.int32) - 1
    return pa.DictionaryArray.from_arrays(places[ids], labels.filter(used))


def entry_columns(
    labels: pa.Array, sources: Tensor, scores: Tensor, ids: Tensor, **constants: int
) -> dict[str, Any]:
    """A block of top-k rows in long form, as ENTRIES describes."""
    count, k = scores.shape
    source_ids, token_ids = np.repeat(sources.numpy(), k), ids.numpy().ravel()
    return {
        **{name: np.full(count * k, value, np.int32) for name, value in constants.items()},
        "source_id": source_ids,
        "source": _labelled(labels, source_ids),
        "rank": np.tile(np.arange(1, k + 1, dtype=np.int32), count),
        "token_id": token_ids,
        "token": _labelled(labels, token_ids),
        "score": scores.numpy().ravel(),
    }
