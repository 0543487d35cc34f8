"""Rows for the tokens that the user names, in every head."""

from pathlib import Path

import pyarrow as pa
import torch

from qkov.analyses.examples.params import ExamplesParams
from qkov.analyses.tables.work import ENTRIES, entry_columns
from qkov.core.architecture import FACTORS
from qkov.core.circuit import read_direction, write_direction
from qkov.core.factors import Factors
from qkov.core.heads import Head
from qkov.core.stage import run_stage
from qkov.core.table import streaming, write_table
from qkov.core.vocabulary import Vocabulary
from qkov.kernels.topk import top_k

OUT = Path("data/examples")


def main(params: ExamplesParams) -> None:
    factors, vocabulary = Factors.load(), Vocabulary.load(FACTORS)
    arch, origin = factors.weights.arch, factors.origin(examples=params)
    ids = {text: vocabulary.pieces(text) for text in params.tokens}
    pieces = [
        {"text": text, "piece": n, "source_id": token, "source": vocabulary.labels[token]}
        for text, tokens in ids.items()
        for n, token in enumerate(tokens)
    ]
    write_table(
        OUT / "tokens.parquet", "text:text piece:int source_id:int source:text", pieces, origin
    )

    sources = sorted({token for tokens in ids.values() for token in tokens})
    labels, k = pa.array(vocabulary.labels), min(params.top_k, arch.vocab)
    outputs = factors.weights.W_U.T.contiguous()
    for name, direction in (("qk", read_direction), ("ov", write_direction)):
        with streaming(OUT / f"{name}.parquet", f"layer:int head:int {ENTRIES}", origin) as append:
            for layer in range(arch.n_layers if sources else 0):
                heads = [Head(layer, n) for n in range(arch.n_heads)]
                rows = torch.cat([direction(factors, head, sources) for head in heads])
                found = top_k(rows, factors.E(layer) if name == "qk" else outputs, k)
                columns = entry_columns(
                    labels, torch.tensor(sources * len(heads)), *found, layer=layer
                )
                append(columns | {"head": [n for _, n in heads for _ in range(len(sources) * k)]})


if __name__ == "__main__":
    run_stage("examples", ExamplesParams, main)
