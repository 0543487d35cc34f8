"""Describe every head, and test the descriptions on text that they were not fitted on.

A head's *description* predicts its attention from the tokens and their distances alone.
"""

import math
import sys
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.describe.effects import effect_columns
from qkov.analyses.describe.fit import fit
from qkov.analyses.describe.links import link_rows
from qkov.analyses.describe.params import DescribeParams
from qkov.analyses.describe.reading import CorpusReader
from qkov.analyses.describe.sampling import sample
from qkov.analyses.describe.scoring import score
from qkov.analyses.describe.substitution import substitution_rows
from qkov.analyses.describe.tables import EXAMPLES, HEADS, LINKS, PASSAGES, SUBSTITUTION
from qkov.analyses.describe.windows import Windows, cut_into_windows, hold_out
from qkov.circuits.architecture import Architecture
from qkov.circuits.factors import Factors
from qkov.measures.corpus import Corpus
from qkov.measures.described import Described
from qkov.measures.description import Description
from qkov.models.run.model import Model
from qkov.runtime.memory import release_freed_memory
from qkov.store.table import Rows

LEAST_TOKENS = 1000
LEAST_WINDOWS = 4
# A token's probability comes mostly from the model's own text, which is more varied than a corpus.
SAMPLED_SHARE = 0.9


class Analysis(NamedTuple):
    description: Description | None  # None with no heads, or with too little text to fit and score
    tables: list[Rows]


def _head_columns(arch: Architecture) -> dict[str, list[int]]:
    heads = arch.heads()
    return {"layer": [head.layer for head in heads], "head": [head.head for head in heads]}


def _undescribed(arch: Architecture, problem: str) -> Analysis:
    """Later stages still find every table, with a row of nulls for each head."""
    nulls = [None] * len(arch.heads())
    heads = HEADS.rows(dict.fromkeys(HEADS.columns, nulls) | _head_columns(arch), problem=problem)
    empty_tables = [table.rows() for table in (SUBSTITUTION, LINKS, EXAMPLES, PASSAGES)]
    return Analysis(None, [heads, *empty_tables])


def _fit_on_corpus_and_samples(
    reader: CorpusReader,
    factors: Factors,
    windows: Windows,
    n_sampled: int,
    token_probabilities: Float[Tensor, " vocab"],
) -> Description:
    """What each layer reads on this text is the stage's largest tensor, and is freed on return."""
    n_corpus, length = windows.shape
    layer_inputs = reader.empty_layer_inputs(n_corpus + n_sampled, length)
    ids = windows
    if n_sampled:
        sampled = sample(reader.model, token_probabilities, out=layer_inputs[:, n_corpus:])
        ids = torch.cat([windows, sampled.ids])
        token_probabilities = SAMPLED_SHARE * sampled.p + (1 - SAMPLED_SHARE) * token_probabilities
    reader.read(windows, out=layer_inputs[:, :n_corpus])
    return fit(reader.model, factors, ids, layer_inputs, token_probabilities)


def analyse(model: Model, factors: Factors, corpus: Corpus, params: DescribeParams) -> Analysis:
    arch = model.arch
    windows = cut_into_windows(model, corpus, params)
    n_windows, length = windows.shape
    n_tokens = n_windows * (length - arch.first)  # BOS is not counted
    if not arch.n_layers or n_tokens < LEAST_TOKENS or n_windows < LEAST_WINDOWS:
        problem = (
            f"Heads are not described: that takes {LEAST_TOKENS:,} tokens of text in "
            f"{LEAST_WINDOWS} different windows, and there are {n_tokens:,} in {n_windows}. "
            "Give more in corpus.path, or raise corpus.run_tokens or describe.tokens."
        )
        if arch.n_layers:
            print(problem, file=sys.stderr)
        return _undescribed(arch, problem)

    # Fit on most of the corpus, and on text that the model writes itself.
    fitted, held_out = hold_out(windows)
    sampled_tokens = arch.resolve_auto("describe.sampled_tokens", params.sampled_tokens)
    n_sampled = math.ceil(sampled_tokens / length)
    reader = CorpusReader(model)  # each of its reads also adds to its moments and its examples
    corpus_p = torch.as_tensor(corpus.p)
    description = _fit_on_corpus_and_samples(reader, factors, fitted, n_sampled, corpus_p)
    release_freed_memory()

    # Test on the rest: beside the real patterns, and then in their place.
    described = Described(model, factors, description)  # which predicts the patterns
    held_out_inputs = reader.empty_layer_inputs(len(held_out), length)
    final_stream = reader.read(held_out, out=held_out_inputs)
    scores = score(described, held_out, held_out_inputs)
    substitution = substitution_rows(described, held_out, final_stream, scores.divergence)
    release_freed_memory()

    # How much each head matters, described or not.
    mean_head_outputs = reader.moments.mean("output")
    effects = effect_columns(model, windows, mean_head_outputs, params)
    release_freed_memory()

    heads = HEADS.rows(
        _head_columns(arch) | scores.columns() | effects,
        window=length,
        sampled_tokens=n_sampled * length,
        fitted_tokens=fitted.numel() + n_sampled * length,
        held_out_tokens=held_out.numel(),
    )
    examples = reader.examples.rows(params.examples)
    tables = [heads, substitution, *link_rows(reader.moments), examples, scores.passages.rows()]
    return Analysis(description, tables)
