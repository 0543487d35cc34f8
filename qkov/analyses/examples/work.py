from collections.abc import Iterator

import pyarrow as pa

from qkov.analyses.examples.params import ExamplesParams
from qkov.analyses.examples.tables import OV, QK, TOKENS
from qkov.core.circuit import top_of
from qkov.core.factors import Factors
from qkov.core.heads import Head
from qkov.core.table import Rows, entries


def analyse(factors: Factors, params: ExamplesParams) -> Iterator[Rows]:
    arch, vocabulary = factors.arch, factors.vocabulary
    pieces = [
        {"text": text, "piece": n, "source_id": token, "source": vocabulary.labels[token]}
        for text in params.tokens
        for n, token in enumerate(vocabulary.pieces(text))
    ]
    yield TOKENS.rows(pieces)
    sources = sorted({token for text in params.tokens for token in vocabulary.pieces(text)})
    labels, k = pa.array(vocabulary.labels), min(params.top_k, arch.vocab)
    for table, circuit_of in ((QK, factors.qk), (OV, factors.ov)):
        yield table.rows()
        for layer in range(arch.n_layers if sources else 0):
            circuits = [circuit_of(Head(layer, head)) for head in range(arch.n_heads)]
            for head, found in enumerate(top_of(circuits, sources, k)):
                yield table.rows(entries(labels, sources, *found, layer=layer, head=head))
