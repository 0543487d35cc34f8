"""Attention from positions alone, beside that on text, and what the positional heads write."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from qkov.analyses.positional.params import PositionalParams
from qkov.analyses.positional.work import profiles
from qkov.analyses.tables.work import ENTRIES, entry_columns
from qkov.core.architecture import FACTORS
from qkov.core.circuit import write_direction
from qkov.core.corpus import CORPUS_STATS, corpus_params, most_frequent, read_frequencies
from qkov.core.factors import Factors
from qkov.core.stage import run_stage
from qkov.core.table import read_table, streaming, write_table
from qkov.core.vocabulary import Vocabulary
from qkov.kernels.topk import top_k

OUT = Path("data/positional")
NEAR = 3  # distances 0, 1 and 2
WORDS, OUTPUTS = 100, 5


def main(params: PositionalParams) -> None:
    factors, vocabulary, p = Factors.load(), Vocabulary.load(FACTORS), read_frequencies()
    arch = factors.weights.arch
    query = min(params.query_position, arch.context - 1)
    origin = factors.origin(corpus=corpus_params(), positional=params) | {"query_position": query}

    profile = profiles(factors, query + 1, torch.from_numpy(p)).numpy()
    index = dict(zip(("layer", "head", "distance"), np.indices(profile.shape), strict=True))
    on_weights = pd.DataFrame({k: v.ravel() for k, v in (index | {"attention": profile}).items()})
    on_text = read_table(CORPUS_STATS / "attention.parquet")
    both = pd.concat([on_weights.assign(basis="weights"), on_text.assign(basis="text")])
    columns = "layer:int head:int basis:text distance:int attention:float"
    write_table(OUT / "attention.parquet", columns, both, origin)

    heads = read_table(CORPUS_STATS / "heads.parquet")
    for name, table in (("near_weights", on_weights), ("near_text", on_text)):
        near = table[table["distance"] < NEAR].groupby(["layer", "head"])["attention"].sum()
        heads[name] = near.to_numpy()
    flags = (heads["near_weights"] >= params.near_weights) & (
        heads["near_text"] >= params.near_text
    )
    columns = "layer:int head:int near_weights:float near_text:float bos_attention:float"
    heads = heads.assign(is_positional=flags)
    write_table(OUT / "heads.parquet", f"{columns} is_positional:bool", heads, origin)

    spelt = vocabulary.labels
    words = filter(vocabulary.is_word, most_frequent(p, len(p)).tolist())
    sources = sorted([t for t in words if len(spelt[t]) > 4][:WORDS])
    labels, outputs = pa.array(spelt), factors.weights.W_U.T.contiguous()
    with streaming(OUT / "writes.parquet", f"layer:int head:int {ENTRIES}", origin) as append:
        for head, positional in zip(arch.heads(), flags, strict=True):
            if positional and sources:
                found = top_k(write_direction(factors, head, sources), outputs, OUTPUTS)
                append(entry_columns(labels, torch.tensor(sources), *found, **head._asdict()))


if __name__ == "__main__":
    run_stage("positional", PositionalParams, main)
