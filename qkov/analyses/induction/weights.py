"""Induction as the weights show it: copy what follows an earlier copy of this token."""

from functools import cache
from typing import Any

import pandas as pd
import torch

from qkov.analyses.positional.work import profiles
from qkov.core.eigen import copy_score, ov_eigenvalues, round_trip
from qkov.core.factors import Factors
from qkov.core.heads import Head
from qkov.kernels.copying import self_measures

QUERY_POSITIONS = range(10, 101, 10)  # where the repeated random tokens stand
LOOKS_BACK = 0.4  # attention one token back, from positions alone
SELF_TOKENS, SELF_K = 2000, 5


class WeightScores:
    def __init__(self, factors: Factors) -> None:
        self.factors, self.weights = factors, factors.weights
        E = factors.embeddings
        self._trip = cache(lambda kind: round_trip(self.weights.W_U, E[kind]))
        self._gram = cache(lambda left, right: round_trip(E[left].T, E[right]))

    def ov(self, heads: list[Head]) -> float:
        """The copy score of the sum of these heads' OV circuits, which share an embedding."""
        return float(
            copy_score(ov_eigenvalues(self._trip(self._kind(heads[0])), *self._joined(heads)))
        )

    def qk(self, head: Head, through: Head) -> float:
        """The same score for E W_Q W_K^T (W_V W_O)^T E^T: does a token look for itself?"""
        w = self.weights
        key = w.W_V[through] @ (w.W_O[through] @ w.W_K[head])
        gram = self._gram(self._kind(through), self._kind(head))
        return float(copy_score(ov_eigenvalues(gram, w.W_Q[head], key.T)))

    def summed_ov(self, heads: list[Head]) -> dict[str, Any]:
        W_V, W_O = self._joined(heads)
        E = self.factors.E(heads[0].layer)
        tokens = torch.arange(0, len(E), -(-len(E) // SELF_TOKENS))
        measures = self_measures(E @ W_V, (W_O @ self.weights.W_U).T, tokens, SELF_K)
        return {"heads": "+".join(map(str, heads)), "copy_score": self.ov(heads), **measures}

    def _kind(self, head: Head) -> str:
        return self.factors.layer_embedding[head.layer]

    def _joined(self, heads: list[Head]) -> tuple[torch.Tensor, torch.Tensor]:
        W_V, W_O = ([W[head] for head in heads] for W in (self.weights.W_V, self.weights.W_O))
        return torch.cat(W_V, dim=1), torch.cat(W_O)


def weight_rows(scores: WeightScores, composition: pd.DataFrame) -> list[dict[str, Any]]:
    """Each head is scored through the earlier previous-token head that its keys read most.

    Where no earlier head looks back enough to count as one, the nearest to it stands in.
    """
    arch = scores.weights.arch
    uniform = torch.full((arch.vocab,), 1 / arch.vocab)
    lengths = sorted({min(query + 1, arch.context) for query in QUERY_POSITIONS})
    back = torch.stack([profiles(scores.factors, n, uniform)[..., 1] for n in lengths]).mean(0)
    keys = composition[composition["kind"] == "K"].fillna({"score": 0})
    reads = keys.set_index(["from_layer", "from_head", "to_layer", "to_head"])["score"].to_dict()
    rows, heads = [], arch.heads()
    for head in heads:
        row: dict[str, Any] = {"previous_weights": float(back[head]), "ov_score": scores.ov([head])}
        row |= dict.fromkeys(
            ("through_layer", "through_head", "k_composition", "qk_score"), float("nan")
        )
        if earlier := heads[: head.layer * arch.n_heads]:
            least = min(LOOKS_BACK, float(back[: head.layer].max()))
            k_score, through = max(
                (reads[(*one, *head)], one) for one in earlier if back[one] >= least
            )
            row |= {"through_layer": through.layer, "through_head": through.head}
            row |= {"k_composition": k_score, "qk_score": scores.qk(head, through)}
        rows.append(head._asdict() | row)
    return rows
