"""Every head's QK and OV rows, for the few tokens that the report shows."""

from collections.abc import Iterator

import pyarrow as pa

from qkov.analyses.examples.params import ExamplesParams
from qkov.analyses.examples.schema import OV, QK, TOKENS
from qkov.circuits.circuit import top_of
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.circuits.vocabulary import Vocabulary
from qkov.measures.description import Description, chosen_ranking
from qkov.store.table import Rows, entries


def _piece_rows(vocabulary: Vocabulary, texts: list[str]) -> list[dict[str, object]]:
    return [
        {"text": text, "piece": piece, **vocabulary.columns(source=token)}
        for text in texts
        for piece, token in enumerate(vocabulary.pieces(text))
    ]


def analyse(
    factors: Factors, description: Description | None, params: ExamplesParams, ranking: str
) -> Iterator[Rows]:
    """Destinations are ranked by lift if `ranking` comes to that, and otherwise raw."""
    arch = factors.arch
    vocabulary = factors.vocabulary
    yield TOKENS.rows(_piece_rows(vocabulary, params.tokens))

    is_fitted = chosen_ranking(ranking, arch, description) == "fitted"
    for table in (QK, OV):
        yield table.rows(ranking="fitted" if is_fitted else "raw")

    sources = sorted({token for text in params.tokens for token in vocabulary.pieces(text)})
    if not sources:
        return
    labels = pa.array(vocabulary.labels)
    k = min(params.top_k, arch.vocab)
    for layer in range(arch.n_layers):
        heads = [Head(layer, head) for head in range(arch.n_heads)]
        if is_fitted and description:
            destinations = [description.lift(factors, head).few_top(sources, k) for head in heads]
        else:
            destinations = top_of([factors.qk(head) for head in heads], sources, k)
        outputs = top_of([factors.ov(head) for head in heads], sources, k)
        for table, tops in ((QK, destinations), (OV, outputs)):
            for head, (scores, ids) in zip(heads, tops, strict=True):
                yield table.rows(entries(labels, sources, scores, ids, **head._asdict()))
