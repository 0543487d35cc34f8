"""Exact top-k rows of the circuits, a head and a block of sources at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from qkov.analyses.tables.bigrams import agreement_rows
from qkov.analyses.tables.notable import Block, CopyPatterns, best_entries, notable_rows
from qkov.analyses.tables.params import TablesParams
from qkov.analyses.tables.schema import AGREEMENT, BIGRAM, OV, PREVIOUS, QK, SKIP_TRIGRAMS
from qkov.circuits.components import Head
from qkov.circuits.expansion import Expansions
from qkov.circuits.factors import Factors
from qkov.circuits.vocabulary import check_k
from qkov.measures.corpus import FREQUENCY_POWER, Corpus, most_frequent
from qkov.measures.description import Description, chosen_ranking
from qkov.runtime.progress import progress
from qkov.store.memo import Memo
from qkov.store.table import Rows, entries

BLOCK_ENTRIES = 600_000  # sources x k held at once
SOURCES_AT_ONCE = 16_384  # each takes a copy of its embedding
NOISY_BIGRAMS = 2000  # beside MLPs the direct path says little, and a row costs as a whole layer's
LEAST_GAIN = 0.05  # in trust, from the token before; any other head's table would be noise


@dataclass(frozen=True)
class Plan:
    """What the parameters come to for this model and corpus."""

    factors: Factors
    description: Description | None
    p: Tensor  # each token's probability in the corpus
    heads: list[Head]
    sources: Tensor
    ranking: str
    k: int

    @property
    def facts(self) -> dict[str, object]:
        return {"sources": len(self.sources), "heads": len(self.heads), "ranking": self.ranking}

    @property
    def source_blocks(self) -> tuple[Tensor, ...]:
        size = max(1, min(SOURCES_AT_ONCE, BLOCK_ENTRIES // self.k))
        return tuple(self.sources.split(size))

    @cached_property
    def labels(self) -> pa.Array:
        return pa.array(self.factors.vocabulary.labels)

    @cached_property
    def outputs(self) -> Expansions:
        """The targets of each head's OV circuit."""
        return Expansions({head: self.factors.ov(head).targets for head in self.heads})


def _source_ids(
    factors: Factors,
    corpus: Corpus,
    description: Description | None,
    params: TablesParams,
    n_heads: int,
) -> list[int]:
    vocabulary = factors.vocabulary
    if isinstance(params.sources, list):
        return [vocabulary.one(text, "params.yaml: tables.sources") for text in params.sources]
    commonness = corpus.p
    if description and params.sources == "likely":
        commonness = -description.rarity.numpy(force=True)
    count = params.source_count(n_heads, vocabulary.size)
    ids: list[int] = most_frequent(commonness, count).tolist()
    return ids


def _plan(
    factors: Factors, corpus: Corpus, description: Description | None, params: TablesParams
) -> Plan:
    heads = factors.arch.heads(params.heads, "params.yaml: tables.heads")
    check_k(params.top_k, factors.vocabulary.size, "params.yaml: tables.top_k")
    params.rows(len(heads), factors.vocabulary.size)  # which refuses too many
    source_ids = _source_ids(factors, corpus, description, params, len(heads))
    return Plan(
        factors=factors,
        description=description,
        p=torch.as_tensor(corpus.p),
        heads=heads,
        sources=torch.tensor(source_ids).unique(),
        ranking=chosen_ranking(params.ranking, factors.arch, description),
        k=params.top_k,
    )


def _top_destinations(head: Head, plan: Plan) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """What gives some sources' top destinations, under the plan's ranking."""
    if plan.ranking == "fitted" and plan.description:
        lift = plan.description.lift(plan.factors, head)
        return lambda sources: lift.top(sources, plan.k)
    qk = plan.factors.qk(head)
    if plan.ranking == "paper":
        weights = plan.p**FREQUENCY_POWER
        return lambda sources: qk.weighted_top(sources, plan.k, weights, plan.factors.arch.bos)
    return lambda sources: qk.top(sources, plan.k)


def head_blocks(head: Head, plan: Plan) -> Iterator[Block]:
    top_destinations = _top_destinations(head, plan)
    ov = replace(plan.factors.ov(head), targets=plan.outputs[head])
    for sources in plan.source_blocks:
        qk_scores, dests = top_destinations(sources)
        ov_scores, outs = ov.top(sources, plan.k)
        yield Block(sources, qk_scores, dests, ov_scores, outs)


def _head_tables(plan: Plan, n_notable: int, memo: Memo) -> Iterator[Rows]:
    """The QK and OV tables, and the notable skip-trigrams that they give."""
    tables = (QK, OV, SKIP_TRIGRAMS)
    patterns = CopyPatterns(plan.factors.vocabulary, plan.factors.embeddings["normed"].vectors)

    def rows_of(head: Head) -> Iterator[Rows]:
        place = head._asdict()
        best = []
        for block in head_blocks(head, plan):
            yield QK.rows(entries(plan.labels, block.sources, block.qk, block.dests, **place))
            yield OV.rows(entries(plan.labels, block.sources, block.ov, block.outs, **place))
            best.append(best_entries(block))
        yield SKIP_TRIGRAMS.rows(list(notable_rows(head, best, plan.p, n_notable, patterns)))

    for table in tables:
        yield table.rows(**plan.facts)
    for head in progress("tables", plan.heads, "head"):
        yield from memo.rows(tables, head, partial(rows_of, head))


def _previous_table(plan: Plan, trust: pd.DataFrame | None) -> Iterator[Rows]:
    yield PREVIOUS.rows(**plan.facts)
    if plan.description is None or trust is None:
        return
    by_head = trust.set_index(["layer", "head"])
    gains = (by_head["trust"] - by_head["trust_token"]).to_dict()
    for head in plan.heads:
        if gains[head] >= LEAST_GAIN:
            lift = plan.description.previous_lift(plan.factors, head)
            for sources in plan.source_blocks:
                scores, dests = lift.top(sources, plan.k)
                yield PREVIOUS.rows(entries(plan.labels, sources, scores, dests, **head._asdict()))


def _bigram_table(plan: Plan, params: TablesParams) -> Iterator[Rows]:
    if params.bigrams == "auto" and not plan.factors.arch.attention_only:
        commonest = plan.p[plan.sources].argsort(descending=True, stable=True)[:NOISY_BIGRAMS]
        plan = replace(plan, sources=plan.sources[commonest].unique())
    bigram = plan.factors.bigram()
    for sources in plan.source_blocks:
        scores, outs = bigram.top(sources, plan.k)
        yield BIGRAM.rows(entries(plan.labels, sources, scores, outs), **plan.facts)


def analyse(
    factors: Factors,
    corpus: Corpus,
    description: Description | None,
    trust: pd.DataFrame | None,
    params: TablesParams,
    memo: Memo,
) -> Iterator[Rows]:
    """`trust` is describe/heads. The memo lets an interrupted run go on from its finished heads."""
    plan = _plan(factors, corpus, description, params)
    yield from _head_tables(plan, params.notable, memo)
    yield from _previous_table(plan, trust)
    yield from _bigram_table(plan, params)
    yield AGREEMENT.rows(agreement_rows(factors, corpus.followers, plan.p), **plan.facts)
