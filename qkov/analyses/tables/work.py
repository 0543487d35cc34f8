"""Exact top-k rows of the circuits, a head and a block of sources at a time."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from qkov.analyses.tables.bigrams import agreement_rows
from qkov.analyses.tables.notable import Block, best_entries, notable_rows
from qkov.analyses.tables.params import TablesParams
from qkov.analyses.tables.patterns import CopyPatterns
from qkov.analyses.tables.tables import AGREEMENT, BIGRAM, OV, PREVIOUS, QK, SKIP_TRIGRAMS
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.circuits.vocabulary import Vocabulary, check_k
from qkov.measures.corpus import FREQUENCY_POWER, Corpus, most_frequent
from qkov.measures.description import Description, chosen_ranking
from qkov.runtime.progress import progress
from qkov.store.table import Rows, entries

BLOCK_ENTRIES = 600_000  # sources x k held at once
SOURCES_AT_ONCE = 16_384  # each takes a copy of its embedding
NOISY_BIGRAMS = 2000  # beside MLPs the direct path says little, and a row costs as a whole layer's
LEAST_GAIN = 0.05  # in trust, from the token before; any other head's table would be noise
Keep = Callable[[Head, Iterable[Block]], Iterable[Block]]


def _blocks(sources: Tensor, k: int) -> tuple[Tensor, ...]:
    return tuple(sources.split(max(1, min(SOURCES_AT_ONCE, BLOCK_ENTRIES // k))))


def _sources(vocabulary: Vocabulary, p: Any, params: TablesParams, heads: int) -> Tensor:
    if isinstance(params.sources, list):
        ids = [vocabulary.one(text, "params.yaml: tables.sources") for text in params.sources]
    else:
        ids = most_frequent(p, params.source_count(heads, vocabulary.size)).tolist()
    return torch.as_tensor(torch.tensor(ids).unique())


def head_blocks(
    head: Head, factors: Factors, description: Any, sources: Tensor, p: Tensor, params: TablesParams
) -> Iterator[Block]:
    qk, ov, k = factors.qk(head), factors.ov(head), params.top_k
    ranking = chosen_ranking(params.ranking, factors.arch, description)
    for part in _blocks(sources, k):
        if ranking == "paper":
            looks, dests = qk.weighted_top(part, k, p**FREQUENCY_POWER, factors.arch.bos)
        else:
            ranked = description.lift(factors, head) if ranking == "fitted" else qk
            looks, dests = ranked.top(part, k)
        raises, outs = ov.top(part, k)
        yield {"sources": part, "qk": looks, "qk_ids": dests, "ov": raises, "ov_ids": outs}


def analyse(
    factors: Factors,
    corpus: Corpus,
    description: Description | None,
    trust: pd.DataFrame | None,
    params: TablesParams,
    keep: Keep = lambda _, blocks: blocks,
) -> Iterator[Rows]:
    """`trust` is describe/heads.

    Each head's blocks pass through `keep`, which may store them, or give stored ones.
    """
    vocabulary, p = factors.vocabulary, torch.as_tensor(corpus.p)
    heads = factors.arch.heads(params.heads, "params.yaml: tables.heads")
    check_k(params.top_k, vocabulary.size, "params.yaml: tables.top_k")
    params.rows(len(heads), vocabulary.size)
    own_p = description and params.sources == "likely"
    common = -description.rarity.numpy(force=True) if description and own_p else corpus.p
    sources, labels = _sources(vocabulary, common, params, len(heads)), pa.array(vocabulary.labels)
    ranking = chosen_ranking(params.ranking, factors.arch, description)
    facts = {"sources": len(sources), "heads": len(heads), "ranking": ranking}
    patterns, notable = CopyPatterns(vocabulary, factors.embeddings["normed"].vectors), []

    yield from (QK.rows(**facts), OV.rows(**facts))
    for head in progress("tables", heads, "head"):
        best = []
        for block in keep(head, head_blocks(head, factors, description, sources, p, params)):
            for table, side in ((QK, "qk"), (OV, "ov")):
                found = block["sources"], block[side], block[f"{side}_ids"]
                yield table.rows(entries(labels, *found, **head._asdict()))
            best.append(best_entries(block))
        notable += notable_rows(head, best, p, params.notable, patterns)
    yield SKIP_TRIGRAMS.rows(notable, **facts)

    yield PREVIOUS.rows(**facts)
    if description and trust is not None:
        by_head = trust.set_index(["layer", "head"])
        gains = (by_head["trust"] - by_head["trust_token"]).to_dict()
        for head in (head for head in heads if gains[head] >= LEAST_GAIN):
            lift = description.previous_lift(factors, head)
            for part in _blocks(sources, params.top_k):
                found_before = lift.top(part, params.top_k)
                yield PREVIOUS.rows(entries(labels, part, *found_before, **head._asdict()))

    bigram = factors.bigram()
    if params.bigrams == "auto" and not factors.arch.attention_only:
        sources = sources[p[sources].argsort(descending=True, stable=True)[:NOISY_BIGRAMS]].unique()
    for part in _blocks(sources, params.top_k):
        found_next = bigram.top(part, params.top_k)
        yield BIGRAM.rows(entries(labels, part, *found_next), **facts | {"sources": len(sources)})
    yield AGREEMENT.rows(agreement_rows(factors, corpus.followers, p), **facts)
