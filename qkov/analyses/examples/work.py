from collections.abc import Iterator

import pyarrow as pa

from qkov.analyses.examples.params import ExamplesParams
from qkov.analyses.examples.tables import OV, QK, TOKENS
from qkov.circuits.circuit import top_of
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.measures.description import Description, chosen_ranking
from qkov.store.table import Rows, entries


def analyse(
    factors: Factors, description: Description | None, params: ExamplesParams, ranking: str
) -> Iterator[Rows]:
    """Destinations are ranked by lift if `ranking` comes to that, and otherwise raw."""
    arch, vocabulary = factors.arch, factors.vocabulary
    pieces = [
        {"text": text, "piece": n, "source_id": token, "source": vocabulary.labels[token]}
        for text in params.tokens
        for n, token in enumerate(vocabulary.pieces(text))
    ]
    yield TOKENS.rows(pieces)
    sources = sorted({token for text in params.tokens for token in vocabulary.pieces(text)})
    labels, k = pa.array(vocabulary.labels), min(params.top_k, arch.vocab)
    fitted = chosen_ranking(ranking, arch, description) == "fitted"
    yield from (table.rows(ranking="fitted" if fitted else "raw") for table in (QK, OV))
    for layer in range(arch.n_layers if sources else 0):
        heads = [Head(layer, head) for head in range(arch.n_heads)]
        if fitted and description:
            looks = [description.lift(factors, head).few_top(sources, k) for head in heads]
        else:
            looks = top_of([factors.qk(head) for head in heads], sources, k)
        raises = top_of([factors.ov(head) for head in heads], sources, k)
        for table, by_head in ((QK, looks), (OV, raises)):
            for head, found in zip(heads, by_head, strict=True):
                yield table.rows(entries(labels, sources, *found, **head._asdict()))
