"""`Circuits.explain`: the prompts stage's tables for one text, in a model that may be changed."""

import pandas as pd
import torch

from qkov.analyses.prompts.explanation import explanation, named_rows
from qkov.analyses.prompts.params import Encoded, Prompt
from qkov.analyses.prompts.prediction import PREDICTION_SITES, Prediction
from qkov.api.changed_model import ChangedModel


def explain(changed: ChangedModel, ids: Encoded, with_effects: bool) -> dict[str, pd.DataFrame]:
    """By their names within prompts/. With changes, probabilities gain an `unchanged`."""
    loaded = changed.loaded
    model = loaded.model
    labels = model.vocabulary.labels
    answer, versus = ids.explained
    prediction = Prediction(changed.run(torch.tensor(ids.text), *PREDICTION_SITES), answer, versus)
    prompt = Prompt.model_construct(
        text=model.vocabulary.text_of(ids.text), versus=None if versus is None else labels[versus]
    )
    found = explanation(prediction, prompt, ids, loaded.means if with_effects else None)
    tables = {
        rows.table.name.removeprefix("prompts/"): rows.data.drop_columns("prompt").to_pandas()
        for rows in named_rows("", found)
    }
    if changed.changes:
        p = model.logits(model(ids.text)[-1]).double().softmax(-1).numpy(force=True)
        tables["predictions"]["unchanged"] = p[tables["predictions"]["token_id"]]
        tables["summary"]["unchanged"] = p[prediction.answer]
    return tables
