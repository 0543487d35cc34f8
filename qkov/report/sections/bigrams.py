"""The direct path."""

import numpy as np

from qkov.core.run import Run, records
from qkov.report.gallery import Gallery
from qkov.report.markdown import Section, table
from qkov.report.tokens import code, codes


def bigrams(run: Run, _: Gallery) -> Section:
    agreement = run.table("tables/bigram_agreement").sort_values(
        "count", ascending=False, kind="stable"
    )
    overlap, baseline = (
        float(np.average(agreement[column], weights=agreement["count"]))
        for column in ("overlap", "unigram_overlap")
    )
    same = int((agreement["table_next"] == agreement["corpus_next"]).sum())
    entries = run.rows(
        "tables/bigram", source_id=agreement["source_id"].tolist(), rank=[1, 2, 3, 4, 5]
    )
    top = dict(list(entries.groupby("source_id")["token"]))
    rows = [
        (code(row.source), codes(top[row.source_id]), code(row.corpus_next), f"{row.overlap:.2f}")
        for row in records(agreement)
        if row.source_id in top
    ]
    finding = (
        f"After the corpus's {len(agreement)} commonest tokens, the bigram table shares "
        f"{overlap:.0%} of its probability with the corpus's own counts, where token frequencies "
        f"alone share {baseline:.0%}. It names the commonest next token for {same} of them."
    )
    blocks = [
        "The direct path goes from a token's embedding straight to the logits. Without layers it "
        "is all that a model has, and it learns which token follows which. With layers it holds "
        "only what they leave over. A small corpus lowers the overlap, because its counts are "
        "noisy.",
        finding,
        table(
            ["Token", "The table raises", "Commonest next in the corpus", "Overlap:"],
            rows[: 6 if run.arch.n_layers else 25],
        ),
    ]
    if not run.arch.attention_only:
        blocks.insert(
            1, "In a model with MLPs they do most of this work, so expect this table to be noise."
        )
    findings = [] if run.arch.n_layers else [finding]
    return Section("Bigrams", blocks, findings, {"bigram_overlap": overlap})
