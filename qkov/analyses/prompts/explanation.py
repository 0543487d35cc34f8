"""One prompt's rows of the stage's tables. `Circuits.explain` and the live page call this too."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd
import torch

from qkov.analyses.prompts.params import Encoded, Prompt
from qkov.analyses.prompts.parts import KINDS, ablations, part_rows
from qkov.analyses.prompts.prediction import Logits, Prediction
from qkov.analyses.prompts.schema import ATTRIBUTION, LENS, PARTS, PREDICTIONS, SUMMARY, TOKENS
from qkov.circuits.chat import transcript
from qkov.circuits.components import End, Mlp, Resid
from qkov.engine.baselines import Means
from qkov.engine.decomposition import BIASES
from qkov.models.run.model import Model
from qkov.store.table import Rows, Table, long_form

PREDICTED = 10
LENS_TOKENS = 5
NAMED_OF_A_SET = 3


def prediction_rows(model: Model, logits: Logits, k: int) -> pd.DataFrame:
    top = logits.double().softmax(-1).topk(min(k, len(logits)))
    ids = top.indices.tolist()
    labels = [model.vocabulary.labels[token] for token in ids]
    return pd.DataFrame({"token_id": ids, "token": labels, "probability": top.values.tolist()})


def probability(prediction: Prediction, pieces: Sequence[int], firsts: list[int]) -> float | None:
    """Of the set `firsts`, or of several pieces in turn, which is in a model with no edits."""
    if len(pieces) < 2:
        return float(prediction.logits.softmax(-1)[firsts].sum()) if firsts else None
    final = prediction.model([*prediction.ids, *pieces[:-1]])
    logits = prediction.model.logits(final[-len(pieces) :]).double()
    return float(logits.log_softmax(-1)[torch.arange(len(pieces)), list(pieces)].sum().exp())


def _set_name(labels: list[str], tokens: list[int]) -> str | None:
    names = [labels[token] for token in tokens[:NAMED_OF_A_SET]]
    return "|".join([*names, "…"] if len(tokens) > len(names) else names) or None


def attribution(prediction: Prediction) -> pd.DataFrame:
    pushes = prediction.pushes
    heads = long_form(
        "layer", "head", "position", attention=pushes.attention, push=pushes.by_source
    )
    last = len(prediction.ids) - 1
    direct = {"component": "direct", "position": last, "push": pushes.parts[End.EMBEDDING]}
    of_layers = [
        {"component": KINDS[type(part)], "layer": part.layer, "position": last, "push": push}
        for part, push in pushes.parts.items()
        if isinstance(part, Mlp | Resid)
    ]
    bias = {"component": "bias", "push": pushes.parts[BIASES]}
    others = pd.DataFrame([direct, *of_layers, bias])
    return pd.concat([pd.DataFrame(heads).assign(component="head"), others])


def _lens(prediction: Prediction) -> Iterator[dict[str, object]]:
    model = prediction.model
    streams = [*prediction.recording.stream[1:], prediction.recording.final]
    after_each = model.logits(torch.stack([stream[-1] for stream in streams]))
    for layer, logits in enumerate(after_each[: model.arch.n_layers]):
        yield {
            "layer": layer,
            "rank": 1 + int((logits > logits[prediction.answer]).sum()),
            "probability": float(logits.double().softmax(-1)[prediction.answers].sum()),
            "tokens": prediction_rows(model, logits, LENS_TOKENS)["token"].tolist(),
        }


def _summary(prediction: Prediction, prompt: Prompt, ids: Encoded) -> dict[str, object]:
    model = prediction.model
    vocabulary = model.vocabulary
    p = prediction.logits.softmax(-1)
    uncapped = model.uncapped_logits(model.norm(prediction.recording.final[-1])).double()
    explained = uncapped[prediction.answers].logsumexp(0)
    if prediction.rivals:
        explained -= uncapped[prediction.rivals].logsumexp(0)
    text = prompt.text if isinstance(prompt.text, str) else vocabulary.text_of(ids.text)
    cut_together = vocabulary.encode(text + (prompt.answer or ""))
    cut_apart = vocabulary.encode(text) + (ids.answer if prompt.answer else [])
    return {
        "text": transcript(prompt.text),
        "contrast": prompt.contrast and transcript(prompt.contrast),
        "answer": prompt.answer or _set_name(vocabulary.labels, prediction.answers),
        "versus": prompt.versus or _set_name(vocabulary.labels, prediction.rivals),
        "probability": probability(prediction, ids.answer, prediction.answers),
        "logit": float(prediction.logits[prediction.answer]),
        "contrast_probability": None,
        "versus_probability": probability(prediction, ids.versus, prediction.rivals),
        "explained": float(explained),
        "top_token": vocabulary.labels[int(p.argmax())],
        "top_probability": float(p.max()),
        "retokenized": cut_together != cut_apart,
    }


def _token_rows(prediction: Prediction, ids: Encoded) -> Iterator[dict[str, object]]:
    vocabulary = prediction.model.vocabulary
    sets = {"answers": prediction.answers, "rivals": prediction.rivals}
    parts = vars(ids) | {part: tokens for part, tokens in sets.items() if len(tokens) > 1}
    for part, sequence in parts.items():
        for position, token in enumerate(sequence):
            yield {"part": part, "position": position, **vocabulary.columns(token=token)}
    for position in sorted(ids.text.template):
        yield {
            "part": "template",
            "position": position,
            **vocabulary.columns(token=ids.text[position]),
        }


def explanation(
    prediction: Prediction, prompt: Prompt, ids: Encoded, means: Means | None
) -> dict[Table, pd.DataFrame]:
    """With no means it has no effects, and takes a tenth of the time."""
    model = prediction.model
    versus = ids.versus or (prediction.rivals and [prediction.likeliest_of(prediction.rivals)])
    ids = replace(ids, answer=ids.answer or [prediction.answer], versus=versus)
    found = ablations(prediction, means) if means else {}
    return {
        SUMMARY: pd.DataFrame([_summary(prediction, prompt, ids)]),
        ATTRIBUTION: attribution(prediction),
        TOKENS: pd.DataFrame(_token_rows(prediction, ids)),
        PREDICTIONS: prediction_rows(model, prediction.logits, PREDICTED),
        PARTS: pd.DataFrame(part_rows(prediction, found)),
        LENS: pd.DataFrame(_lens(prediction)),
    }


def named_rows(name: str, tables: dict[Table, pd.DataFrame]) -> list[Rows]:
    return [table.rows(rows.assign(prompt=name)) for table, rows in tables.items()]


def as_stored(tables: dict[Table, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """One prompt's tables as the stage's would be read, by their names within prompts/."""
    return {
        rows.table.name.removeprefix("prompts/"): rows.data.drop_columns("prompt").to_pandas()
        for rows in named_rows("", tables)
    }
