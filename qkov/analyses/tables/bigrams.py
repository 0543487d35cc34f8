"""The bigram table beside the corpus's own bigram counts."""

import pandas as pd
import torch
from torch import Tensor

from qkov.circuits.factors import Factors


def _overlap(first: Tensor, second: Tensor) -> float:
    """The probability that two distributions share: 1 if they are equal."""
    return float(torch.minimum(first, second).sum())


def agreement_rows(factors: Factors, followers: pd.DataFrame, p: Tensor) -> list[dict[str, object]]:
    """For each source of `followers`, what the direct path predicts beside what follows it.

    The overlap of the token frequencies is what a model that ignored the token would get. The
    output bias is part of the direct path's prediction, though not of the table.
    """
    labels = factors.vocabulary.labels
    sources = followers["source_id"].unique().tolist()
    by_source = followers[["source_id", "token_id", "count"]].groupby("source_id")
    predictions = (factors.bigram().rows(sources) + factors.weights.b_U).softmax(-1)
    rows = []
    for source, predicted in zip(sources, predictions, strict=True):
        seen = by_source.get_group(source)
        counts = torch.zeros(len(p))
        counts[seen["token_id"].tolist()] = torch.tensor(seen["count"].tolist()).float()
        observed = counts / counts.sum()
        rows.append(
            {
                **factors.vocabulary.columns(source=source),
                "count": int(seen["count"].sum()),
                "table_next": labels[int(predicted.argmax())],
                "corpus_next": labels[int(observed.argmax())],
                "overlap": _overlap(predicted, observed),
                "unigram_overlap": _overlap(p, observed),
            }
        )
    return rows
