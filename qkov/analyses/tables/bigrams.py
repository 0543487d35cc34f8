"""The bigram table beside the corpus's own bigram counts."""

from typing import Any

import pandas as pd
import torch

from qkov.circuits.factors import Factors


def agreement_rows(
    factors: Factors, followers: pd.DataFrame, p: torch.Tensor
) -> list[dict[str, Any]]:
    """Overlap is the probability that two distributions share: 1 if they are equal.

    The overlap of the token frequencies is what a model that ignored the token would get. The
    output bias is part of the direct path's prediction, though not of the table.
    """
    rows, labels = [], factors.vocabulary.labels
    sources = followers["source_id"].unique().tolist()
    tables = (factors.bigram().rows(sources) + factors.weights.b_U).softmax(-1)
    for source, table in zip(sources, tables, strict=True):
        seen = followers[followers["source_id"] == source]
        counts = torch.zeros(len(p))
        counts[seen["token_id"].tolist()] = torch.tensor(seen["count"].tolist()).float()
        corpus = counts / counts.sum()
        rows.append(
            {
                "source_id": source,
                "source": labels[source],
                "count": int(seen["count"].sum()),
                "table_next": labels[int(table.argmax())],
                "corpus_next": labels[int(corpus.argmax())],
                "overlap": float(torch.minimum(table, corpus).sum()),
                "unigram_overlap": float(torch.minimum(p, corpus).sum()),
            }
        )
    return rows
