"""The direct path."""

import numpy as np

from qkov.report.gallery import Gallery
from qkov.report.markdown import Values
from qkov.report.ordering import highest_first
from qkov.store.run import Run, records

TOKENS_RAISED = 5
ROWS = 6
ROWS_WITHOUT_LAYERS = 25  # the bigram table is then the whole model


def bigrams(run: Run, _: Gallery) -> Values:
    sources = highest_first(run.table("tables/bigram_agreement"), "count")
    ranks = list(range(1, TOKENS_RAISED + 1))
    entries = run.rows("tables/bigram", source_id=sources["source_id"].tolist(), rank=ranks)
    tabulated = sources[sources["source_id"].isin(entries["source_id"])]
    shown = tabulated.head(ROWS if run.arch.n_layers else ROWS_WITHOUT_LAYERS)
    raised = {
        source: entries.loc[entries["source_id"] == source, "token"]
        for source in shown["source_id"]
    }
    overlap = np.average(sources["overlap"], weights=sources["count"])
    return {
        "tokens": len(sources),
        "overlap": overlap,
        "baseline": np.average(sources["unigram_overlap"], weights=sources["count"]),
        "same_next": (sources["table_next"] == sources["corpus_next"]).sum(),
        "rows": records(shown),
        "raised": raised,
        "metrics": {"bigram_overlap": overlap},
    }
