from collections.abc import Iterator

import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from qkov.analyses.tokens.params import TokensParams
from qkov.analyses.tokens.tables import OV, QK
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.measures.corpus import Corpus, most_frequent
from qkov.measures.description import Description, chosen_ranking
from qkov.measures.thresholds import DIRECT, SUPPRESSES
from qkov.runtime.progress import progress
from qkov.store.table import Rows, entries

MOST_ROWS = 160_000  # a larger vocabulary gets fewer heads, so that the explorer stays small
COMMON_WORDS, SOURCES_AT_ONCE = 200, 16_384


def _strengths(factors: Factors, head: Head) -> Tensor:
    """Halfway between how much the head writes for each token, and how unusual that is for it.

    Size alone would give every token to the few loudest heads.
    """
    norms: Tensor = factors.ov(head).row_norms()
    return (norms / norms.median().sqrt()).nan_to_num(0)


def analyse(
    factors: Factors,
    corpus: Corpus,
    description: Description | None,
    scores: pd.DataFrame,
    params: TokensParams,
) -> Iterator[Rows]:
    """`scores` has each head's copy_score and direct_share."""
    arch, vocabulary = factors.arch, factors.vocabulary
    ranking = chosen_ranking("auto", arch, description)
    yield from (QK.rows(ranking=ranking), OV.rows())
    direct = scores[~(scores["direct_share"] < DIRECT)]
    direct = direct if len(direct) else scores
    if direct.empty:
        return
    heads = list(map(Head, direct["layer"], direct["head"]))
    strengths = torch.stack([_strengths(factors, x) for x in progress("tokens", heads, "head")])
    count = min(params.heads, len(heads), max(1, MOST_ROWS // arch.vocab))
    chosen = strengths.argsort(dim=0, descending=True, stable=True)[:count]
    words = [*filter(vocabulary.is_word, most_frequent(corpus.p, arch.vocab).tolist())]
    labels, k = pa.array(vocabulary.labels), min(params.top_k, arch.vocab)
    for n, (head, copy_score) in enumerate(zip(heads, direct["copy_score"], strict=True)):
        wanted, sign = (chosen == n).any(0), -1 if copy_score <= SUPPRESSES else 1
        wanted[words[:COMMON_WORDS]] |= sign < 0
        looks = (
            description.lift(factors, head)
            if description and ranking == "fitted"
            else factors.qk(head)
        )
        writes = factors.ov(head).scaled(sign)
        for sources in filter(len, wanted.nonzero()[:, 0].split(SOURCES_AT_ONCE)):
            found, outs = writes.top(sources, k)
            yield OV.rows(entries(labels, sources, sign * found, outs, **head._asdict()))
            yield QK.rows(entries(labels, sources, *looks.top(sources, k), **head._asdict()))
