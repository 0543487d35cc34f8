"""For every token's page in the explorer, the rows of the few heads that do most with it."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd
import pyarrow as pa
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from qkov.analyses.tokens.params import TokensParams
from qkov.analyses.tokens.schema import OV, QK
from qkov.circuits.circuit import FactoredCircuit
from qkov.circuits.components import Head
from qkov.circuits.expansion import Expansions
from qkov.circuits.factors import Factors
from qkov.measures.corpus import Corpus, most_frequent
from qkov.measures.description import Description, Lift, chosen_ranking
from qkov.measures.thresholds import DESCRIBED, DIRECT, SUPPRESSES
from qkov.runtime.progress import progress
from qkov.store.run import records
from qkov.store.table import Rows, entries

MOST_ROWS = 160_000  # a larger vocabulary gets fewer heads, so that the explorer stays small
COMMON_WORDS = 200  # a head that suppresses has a row for each of these, however weak
SOURCES_AT_ONCE = 16_384


def _heads_in(scores: pd.DataFrame) -> list[Head]:
    return list(map(Head, scores["layer"], scores["head"]))


def _direct_heads(scores: pd.DataFrame) -> list[Head]:
    """Those that act mostly by the direct path, or all if none does."""
    is_indirect = scores["direct_share"] < DIRECT  # an unknown share is not
    return _heads_in(scores if is_indirect.all() else scores[~is_indirect])


def _strengths(factors: Factors, heads: list[Head]) -> Float[Tensor, "head vocab"]:
    """Halfway between how much a head writes for each token, and how unusual that is for it.

    Size alone would give every token to the few loudest heads.
    """
    values = Expansions({head: factors.ov(head).sources for head in heads})
    strengths = []
    for head in progress("tokens", heads, "head"):
        norms = replace(factors.ov(head), sources=values[head]).row_norms()
        strengths.append((norms / norms.median().sqrt()).nan_to_num(0))
    return torch.stack(strengths)


def _strongest(strengths: Float[Tensor, "head vocab"], count: int) -> Bool[Tensor, "head vocab"]:
    """Whether a head is among a token's `count` strongest."""
    best = strengths.argsort(dim=0, descending=True, stable=True)[:count]
    return torch.zeros_like(strengths, dtype=torch.bool).scatter(0, best, True)


def _sources(
    factors: Factors, corpus: Corpus, scores: pd.DataFrame, params: TokensParams
) -> dict[Head, Tensor]:
    """The tokens that each head has rows for. A head with none is left out.

    They are those that it writes most for, and the word that its sentence quotes.
    """
    heads_per_token = min(params.heads, max(1, MOST_ROWS // factors.arch.vocab))
    direct = _direct_heads(scores)
    chosen = dict(
        zip(direct, _strongest(_strengths(factors, direct), heads_per_token), strict=True)
    )
    commonest_first = most_frequent(corpus.p, factors.arch.vocab).tolist()
    words = factors.vocabulary.words(commonest_first)[:COMMON_WORDS]
    sources = {}
    for head, row in zip(_heads_in(scores), records(scores), strict=True):
        is_source = chosen.get(head, torch.zeros(factors.arch.vocab, dtype=torch.bool))
        if row.copy_score <= SUPPRESSES:
            is_source[words] = True
        if row.row_trust >= DESCRIBED:
            is_source[factors.vocabulary.labels.index(row.tried_word)] = True
        if is_source.any():
            sources[head] = is_source.nonzero().ravel()
    return sources


def analyse(
    factors: Factors,
    corpus: Corpus,
    description: Description | None,
    scores: pd.DataFrame,
    params: TokensParams,
) -> Iterator[Rows]:
    """`scores` has the columns of eigen/heads and describe/heads.

    The OV rows of a head that suppresses are its most negative entries.
    """
    ranking = chosen_ranking("auto", factors.arch, description)
    yield QK.rows(ranking=ranking)
    yield OV.rows()
    if scores.empty:
        return
    suppressors = _heads_in(scores[scores["copy_score"] <= SUPPRESSES])
    sources_of = _sources(factors, corpus, scores, params)

    labels = pa.array(factors.vocabulary.labels)
    k = min(params.top_k, factors.arch.vocab)
    outputs = Expansions({head: factors.ov(head).targets for head in sources_of})
    for head, sources in sources_of.items():
        qk: FactoredCircuit | Lift = factors.qk(head)
        if description and ranking == "fitted":
            qk = description.lift(factors, head)
        sign = -1 if head in suppressors else 1
        ov = replace(factors.ov(head), targets=outputs[head]).scaled(sign)
        for part in sources.split(SOURCES_AT_ONCE):
            ov_scores, outs = ov.top(part, k)
            yield OV.rows(entries(labels, part, sign * ov_scores, outs, **head._asdict()))
            qk_scores, dests = qk.top(part, k)
            yield QK.rows(entries(labels, part, qk_scores, dests, **head._asdict()))
