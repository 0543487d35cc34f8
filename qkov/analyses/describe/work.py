"""Describe every head, and test the descriptions on text that they were not fitted on.

A head's *description* predicts its attention from the tokens and their distances alone.
"""

import math
import sys
from typing import NamedTuple

import torch

from qkov.analyses.describe.effects import effect_columns
from qkov.analyses.describe.examples import sampled_examples
from qkov.analyses.describe.fit import fit
from qkov.analyses.describe.params import DescribeParams
from qkov.analyses.describe.row_trust import row_columns
from qkov.analyses.describe.rules import Rules
from qkov.analyses.describe.schema import DETAILS, HEADS, WINDOWS
from qkov.analyses.describe.scoring import score
from qkov.analyses.describe.substitution import substitution_rows
from qkov.analyses.describe.text import CorpusReader, LayerInputs, Split, sample
from qkov.circuits.architecture import Architecture
from qkov.circuits.factors import Factors
from qkov.measures.corpus import smoothed
from qkov.measures.description import Description
from qkov.measures.surrogate import Surrogate
from qkov.models.run.model import Model
from qkov.models.run.shapes import Windows
from qkov.runtime.memory import release_freed_memory
from qkov.store.table import Rows, long_form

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


def _problem_with(n_tokens: int, n_windows: int, n_held_out: int) -> str:
    """Why the text is too little to describe heads on. Empty, if it is enough."""
    if n_tokens < LEAST_TOKENS or n_windows < LEAST_WINDOWS:
        cause = (
            f"that takes {LEAST_TOKENS:,} tokens of text in {LEAST_WINDOWS} different windows, "
            f"and there are {n_tokens:,} in {n_windows}"
        )
    elif not n_held_out:
        cause = "the text that would test them only repeats the rest"
    else:
        return ""
    return (
        f"Heads are not described: {cause}. "
        "Give more in corpus.path, or raise corpus.run_tokens or describe.tokens."
    )


def _undescribed(arch: Architecture, problem: str) -> Analysis:
    """Later stages still find every table, with a row of nulls for each head."""
    nulls = [None] * len(arch.heads())
    heads = HEADS.rows(dict.fromkeys(HEADS.columns, nulls) | _head_columns(arch), problem=problem)
    return Analysis(None, [heads, *(table.rows() for table in DETAILS)])


def _fit_on_corpus_and_samples(
    reader: CorpusReader, factors: Factors, split: Split, n_sampled: int
) -> tuple[Surrogate, Rules, Windows]:
    """The description, its rules, and the windows that the model wrote.

    What each layer reads on this text is the stage's largest tensor, and is freed on return.
    """
    model = reader.model
    n_corpus, length = split.fitted.shape
    layer_inputs = LayerInputs.empty(model.arch, n_corpus + n_sampled, length)
    for_corpus, for_samples = layer_inputs.split([n_corpus, n_sampled])
    reader.read(split.fitted, out=for_corpus)
    ids = split.fitted
    predicted = reader.examples.predicted
    token_probabilities = smoothed(split.counts, predicted / predicted.sum())
    if n_sampled:
        sampled = sample(model, token_probabilities, out=for_samples)
        ids = torch.cat([ids, sampled.ids])
        token_probabilities = SAMPLED_SHARE * sampled.p + (1 - SAMPLED_SHARE) * token_probabilities
    surrogate = Surrogate(
        model, factors, fit(model, factors, ids, layer_inputs, token_probabilities)
    )
    rules = Rules(surrogate, ids, layer_inputs, len(split.held_out) / len(ids))
    rules.find_examples(ids[n_corpus:], for_samples)
    return surrogate, rules, ids[n_corpus:]


def _resting_facts(surrogate: Surrogate) -> dict[str, object]:
    labels = surrogate.model.vocabulary.labels
    rule = surrogate.rule
    layers = range(surrogate.model.arch.n_layers)
    return {
        "positions": rule.positions.tolist(),
        "markers": [labels[token] for token in rule.markers.tolist()],
        "passing_layers": list(filter(surrogate.has_passing_in, layers)),
    }


def _window_rows(parts: dict[str, Windows]) -> Rows:
    part = [name for name, windows in parts.items() for _ in range(windows.numel())]
    ids = torch.cat(list(parts.values()))
    return WINDOWS.rows(long_form("window", "position", token_id=ids) | {"part": part})


def analyse(model: Model, factors: Factors, split: Split, params: DescribeParams) -> Analysis:
    arch = model.arch
    fitted = split.fitted
    held_out = split.held_out
    windows = torch.cat([fitted, held_out])
    n_windows, length = windows.shape
    n_tokens = n_windows * (length - arch.first)  # BOS is not counted
    problem = _problem_with(n_tokens, n_windows, len(held_out))
    if problem or not arch.n_layers:
        if arch.n_layers:
            print(problem, file=sys.stderr)
        return _undescribed(arch, problem)

    # Fit on most of the corpus, and on text that the model writes itself.
    sampled_tokens = arch.resolve_auto("describe.sampled_tokens", params.sampled_tokens)
    n_sampled = math.ceil(sampled_tokens / length)
    reader = CorpusReader(model, n_tokens)
    surrogate, rules, sampled = _fit_on_corpus_and_samples(reader, factors, split, n_sampled)
    release_freed_memory()

    # Test on the rest: beside the real patterns, and then in their place.
    held_out_inputs = LayerInputs.empty(arch, len(held_out), length)
    final_stream = reader.read(held_out, out=held_out_inputs)
    scores = score(surrogate, held_out, held_out_inputs)
    judged_rules = rules.judged(held_out, held_out_inputs)
    of_rows = row_columns(surrogate, held_out)
    substitution = substitution_rows(
        surrogate, held_out, final_stream, held_out_inputs.lengths, scores.divergence
    )
    release_freed_memory()

    # How much each head matters, described or not.
    effects = effect_columns(model, fitted, reader.means, params)
    release_freed_memory()

    heads = HEADS.rows(
        _head_columns(arch) | scores.columns() | of_rows | effects,
        window=length,
        sampled_tokens=n_sampled * length,
        fitted_tokens=fitted.numel() + n_sampled * length,
        held_out_tokens=held_out.numel(),
        held_out_documents=split.is_by_document,
        resting=_resting_facts(surrogate),
    )
    examples = (
        reader.examples.rows(params.examples),
        sampled_examples(model, sampled, params.examples),
    )
    text = _window_rows({"fitted": fitted, "held out": held_out, "written": sampled})
    tables = [heads, text, substitution, *reader.links.rows(), *examples, judged_rules]
    return Analysis(surrogate.description, [*tables, *scores.passages.rows()])
