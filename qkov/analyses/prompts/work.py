"""For each prompt: what the model predicts, which words that rests on, and which parts."""

from collections.abc import Iterator
from functools import partial

import pandas as pd
import torch

from qkov.analyses.prompts import schema
from qkov.analyses.prompts.explanation import attribution, explanation, named_rows, probability
from qkov.analyses.prompts.params import Encoded, Prompt, PromptsParams, check_size
from qkov.analyses.prompts.prediction import PREDICTION_SITES, Prediction
from qkov.analyses.prompts.step import strongest_step
from qkov.analyses.prompts.trace.drops import word_drops
from qkov.analyses.prompts.trace.text import TracedText
from qkov.analyses.prompts.trace.tracing import trace
from qkov.circuits.factors import Factors
from qkov.engine.baselines import Means
from qkov.engine.run import ModelRun
from qkov.models.run.model import Model
from qkov.runtime.progress import progress
from qkov.store.memo import Memo
from qkov.store.table import Rows, Table

TABLES = [table for table in vars(schema).values() if isinstance(table, Table)]


def _explain(
    model: Model, factors: Factors, means: Means, name: str, prompt: Prompt, ids: Encoded
) -> list[Rows]:
    def run_of(text: list[int]) -> ModelRun:
        return ModelRun(model, torch.tensor(text), PREDICTION_SITES)

    prediction = Prediction(run_of(ids.text), ids.answer[:1], ids.versus[:1])
    found = explanation(prediction, prompt, ids, means)
    if ids.contrast:
        on_contrast = Prediction(run_of(ids.contrast), prediction.answers, prediction.rivals)
        after_contrast = probability(on_contrast, ids.answer, prediction.answers)
        found[schema.SUMMARY]["contrast_probability"] = after_contrast
        found[schema.CONTRAST_ATTRIBUTION] = attribution(on_contrast)
    if model.arch.n_layers and prediction.is_source.any():
        found[schema.SKIP_TRIGRAM] = pd.DataFrame([strongest_step(prediction, factors)])
    if prompt.trace:
        text = TracedText(model, ids.text, prediction.answers, prediction.rivals)
        choice = prompt.choice(name, model.vocabulary, ids.text)
        found |= trace(text, word_drops(text), choice).tables
    return named_rows(name, found)


def analyse(
    model: Model, factors: Factors, means: Means, params: PromptsParams, memo: Memo
) -> Iterator[Rows]:
    prompts = params.root
    encoded = {
        name: prompt.encode(name, model.vocabulary, model.arch.context)
        for name, prompt in prompts.items()
    }
    check_size(list(encoded.values()), len(model.arch.heads()))
    for table in TABLES:
        yield table.rows()  # so that each is written, even with no prompts
    for name, prompt in progress("prompts", prompts.items(), "prompt"):
        compute = partial(_explain, model, factors, means, name, prompt, encoded[name])
        yield from memo.rows(TABLES, (name, prompt), compute)
