"""The direct path."""

import numpy as np

from qkov.report.gallery import Gallery
from qkov.report.markdown import Values
from qkov.store.run import Run, records


def bigrams(run: Run, _: Gallery) -> Values:
    tokens = run.table("tables/bigram_agreement")
    tokens = tokens.sort_values("count", ascending=False, kind="stable")
    top = run.rows("tables/bigram", source_id=tokens["source_id"].tolist(), rank=[1, 2, 3, 4, 5])
    raised = dict(list(top.groupby("source_id")["token"]))
    shown = tokens[tokens["source_id"].isin(raised)].head(6 if run.arch.n_layers else 25)
    overlap = np.average(tokens["overlap"], weights=tokens["count"])
    return {
        "tokens": len(tokens),
        "overlap": overlap,
        "baseline": np.average(tokens["unigram_overlap"], weights=tokens["count"]),
        "same_next": (tokens["table_next"] == tokens["corpus_next"]).sum(),
        "rows": records(shown),
        "raised": raised,
        "metrics": {"bigram_overlap": overlap},
    }
