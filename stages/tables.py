"""Top-k QK and OV tables, the bigram table, and the notable skip-trigrams."""

from pathlib import Path

import pyarrow as pa
import torch

from qkov.analyses.tables.bigrams import AGREEMENT, agreement_rows
from qkov.analyses.tables.notable import NOTABLE, best_entries, notable_rows
from qkov.analyses.tables.params import TablesParams
from qkov.analyses.tables.patterns import CopyPatterns
from qkov.analyses.tables.resume import Resume
from qkov.analyses.tables.work import ENTRIES, Tabulator, entry_columns
from qkov.core.architecture import FACTORS
from qkov.core.corpus import CORPUS_STATS, corpus_params, most_frequent, read_frequencies
from qkov.core.factors import Factors
from qkov.core.progress import progress
from qkov.core.stage import run_stage
from qkov.core.table import read_table, streaming, write_table
from qkov.core.vocabulary import Vocabulary, check_k
from qkov.kernels.device import choose_device

OUT = Path("data/tables")


def main(params: TablesParams) -> None:
    factors, vocabulary = Factors.load(), Vocabulary.load(FACTORS)
    p = torch.from_numpy(read_frequencies())
    heads = factors.weights.arch.heads(params.heads, "params.yaml: tables.heads")
    check_k(params.top_k, vocabulary.size, "params.yaml: tables.top_k")
    params.rows(len(heads), vocabulary.size)
    if isinstance(params.sources, list):
        ids = [vocabulary.one(text, "params.yaml: tables.sources") for text in params.sources]
    else:
        ids = most_frequent(p.numpy(), params.source_count(len(heads), vocabulary.size)).tolist()
    sources = torch.tensor(ids).unique()

    tabulator = Tabulator(factors, p, params.top_k, params.ranking, choose_device())
    patterns = CopyPatterns(vocabulary, factors.embeddings["normed"])
    labels = pa.array(vocabulary.labels)
    origin = factors.origin(corpus=corpus_params(), tables=params) | {
        "sources": len(sources),
        "heads": len(heads),
    }
    resume = Resume(
        Path("data/.unfinished-tables"), factors.digest, params, p.tolist(), tabulator.device
    )
    notable = []
    with (
        streaming(OUT / "qk.parquet", f"layer:int head:int {ENTRIES}", origin) as qk,
        streaming(OUT / "ov.parquet", f"layer:int head:int {ENTRIES}", origin) as ov,
        progress("tables", len(heads), "head") as bar,
    ):
        for head in heads:
            best = []
            for block in resume.blocks(str(head), tabulator.head(head, sources)):
                for name, append in (("qk", qk), ("ov", ov)):
                    entries = block["sources"], block[name], block[f"{name}_ids"]
                    append(entry_columns(labels, *entries, **head._asdict()))
                best.append(best_entries(block))
            notable += notable_rows(head, best, p, params.notable, patterns)
            bar.update()
    write_table(OUT / "skip_trigrams.parquet", NOTABLE, notable, origin)

    with streaming(OUT / "bigram.parquet", ENTRIES, origin) as append:
        for entries in tabulator.bigrams(sources):
            append(entry_columns(labels, *entries))
    followers = read_table(CORPUS_STATS / "followers.parquet")
    agreement = agreement_rows(factors, followers, p, vocabulary.labels)
    write_table(OUT / "bigram_agreement.parquet", AGREEMENT, agreement, origin)
    resume.clear()


if __name__ == "__main__":
    run_stage("tables", TablesParams, main)
