"""Which heads stay near: from positions alone, and on the corpus."""

from collections.abc import Iterator
from itertools import compress

import pandas as pd
import pyarrow as pa
import torch

from qkov.analyses.positional.params import PositionalParams
from qkov.analyses.positional.schema import ATTENTION, HEADS, WRITES
from qkov.circuits.circuit import top_of
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.measures.corpus import Corpus, most_frequent
from qkov.measures.distances import attention_from_positions
from qkov.models.run.model import Model
from qkov.store.table import Rows, entries, long_form

NEAR = 3  # distances 0, 1 and 2
N_WORDS = 100  # common ones, for which a positional head's outputs are listed
LEAST_LETTERS = 4  # shorter words say little about what a head writes
N_OUTPUTS = 5


def _near_attention(by_distance: pd.DataFrame) -> list[float]:
    """Each head's attention on the NEAR last tokens, in the model's order of heads."""
    near = by_distance[by_distance["distance"] < NEAR]
    return near.groupby(["layer", "head"])["attention"].sum().tolist()


def _writes(factors: Factors, corpus: Corpus, heads: list[Head]) -> Iterator[Rows]:
    vocabulary = factors.vocabulary
    words = vocabulary.words(most_frequent(corpus.p, vocabulary.size).tolist(), LEAST_LETTERS)
    sources = sorted(words[:N_WORDS])
    if not sources:
        return
    labels = pa.array(vocabulary.labels)
    for head in heads:
        scores, outputs = top_of([factors.ov(head)], sources, N_OUTPUTS)[0]
        yield WRITES.rows(entries(labels, sources, scores, outputs, **head._asdict()))


def analyse(
    model: Model, factors: Factors, corpus: Corpus, params: PositionalParams
) -> Iterator[Rows]:
    query = min(params.query_position, model.arch.context - 1)
    profile = attention_from_positions(model, factors, query + 1, torch.as_tensor(corpus.p))
    from_positions = pd.DataFrame(long_form("layer", "head", "distance", attention=profile))
    yield ATTENTION.rows(from_positions.assign(basis="weights"), query_position=query)
    yield ATTENTION.rows(corpus.attention.assign(basis="text"))

    heads = corpus.heads.assign(
        near_weights=_near_attention(from_positions), near_text=_near_attention(corpus.attention)
    )
    is_near_by_weights = heads["near_weights"] >= params.near_weights
    is_near_on_text = heads["near_text"] >= params.near_text
    heads["is_positional"] = is_near_by_weights & is_near_on_text
    yield HEADS.rows(heads, query_position=query)

    yield WRITES.rows(query_position=query)
    positional = list(compress(model.arch.heads(), heads["is_positional"]))
    yield from _writes(factors, corpus, positional)
