from collections.abc import Iterator

import pandas as pd
import pyarrow as pa
import torch

from qkov.analyses.positional.params import PositionalParams
from qkov.analyses.positional.tables import ATTENTION, HEADS, WRITES
from qkov.circuits.circuit import top_of
from qkov.circuits.factors import Factors
from qkov.measures.corpus import Corpus, most_frequent
from qkov.measures.positions import attention_from_positions
from qkov.models.run.model import Model
from qkov.store.table import Rows, entries, long_form

NEAR = 3  # distances 0, 1 and 2
WORDS, OUTPUTS = 100, 5


def analyse(
    model: Model, factors: Factors, corpus: Corpus, params: PositionalParams
) -> Iterator[Rows]:
    arch, vocabulary = model.arch, model.vocabulary
    query = min(params.query_position, arch.context - 1)
    profile = attention_from_positions(model, factors, query + 1, torch.as_tensor(corpus.p))
    on_weights = pd.DataFrame(long_form("layer", "head", "distance", attention=profile))
    heads = corpus.heads.copy()
    for basis, table in (("weights", on_weights), ("text", corpus.attention)):
        yield ATTENTION.rows(table.assign(basis=basis), query_position=query)
        near = table[table["distance"] < NEAR].groupby(["layer", "head"])["attention"].sum()
        heads[f"near_{basis}"] = near.to_numpy()
    from_positions = heads["near_weights"] >= params.near_weights
    heads["is_positional"] = from_positions & (heads["near_text"] >= params.near_text)
    yield HEADS.rows(heads, query_position=query)

    words = filter(vocabulary.is_word, most_frequent(corpus.p, arch.vocab).tolist())
    sources = sorted([word for word in words if len(vocabulary.labels[word]) > 4][:WORDS])
    labels = pa.array(vocabulary.labels)
    yield WRITES.rows(query_position=query)
    for head, positional in zip(arch.heads(), heads["is_positional"], strict=True):
        if positional and sources:
            (found,) = top_of([factors.ov(head)], sources, OUTPUTS)
            yield WRITES.rows(entries(labels, sources, *found, **head._asdict()))
