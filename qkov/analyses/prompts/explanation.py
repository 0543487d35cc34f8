"""One prompt's rows of the stage's tables. `Circuits.explain` and the live page call this too."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd
import torch

from qkov.analyses.prompts.effects import effects
from qkov.analyses.prompts.params import Encoded, Prompt
from qkov.analyses.prompts.parts import part_rows
from qkov.analyses.prompts.reading import Logits, Reading
from qkov.analyses.prompts.schema import ATTRIBUTION, LENS, PARTS, PREDICTIONS, SUMMARY, TOKENS
from qkov.measures.mean_outputs import MeanOutputs
from qkov.models.run.model import Model
from qkov.store.table import Rows, Table, long_form

PREDICTED = 10
LENS_TOKENS = 5


def prediction_rows(model: Model, logits: Logits, k: int) -> pd.DataFrame:
    top = logits.double().softmax(-1).topk(min(k, len(logits)))
    ids = top.indices.tolist()
    labels = [model.vocabulary.labels[token] for token in ids]
    return pd.DataFrame({"token_id": ids, "token": labels, "probability": top.values.tolist()})


def probability(reading: Reading, pieces: Sequence[int]) -> float | None:
    """The product of theirs, in a model with no edits if there are several."""
    if not pieces:
        return None
    logits = reading.logits[None]
    if len(pieces) > 1:
        final = reading.model([*reading.ids, *pieces[:-1]])
        logits = reading.model.logits(final[-len(pieces) :]).double()
    return float(logits.log_softmax(-1)[torch.arange(len(pieces)), list(pieces)].sum().exp())


def attribution(reading: Reading) -> pd.DataFrame:
    parts = reading.pushes
    heads = long_form("layer", "head", "position", attention=parts.attention, push=parts.heads)
    last = len(reading.ids) - 1
    direct = {"component": "direct", "position": last, "push": parts.direct}
    mlps = [
        {"component": "mlp", "layer": mlp.layer, "position": last, "push": push}
        for mlp, push in zip(reading.model.arch.mlps(), parts.mlp, strict=True)
    ]
    bias = {"component": "bias", "push": parts.bias}
    others = pd.DataFrame([direct, *mlps, bias])
    return pd.concat([pd.DataFrame(heads).assign(component="head"), others])


def _lens(reading: Reading) -> Iterator[dict[str, object]]:
    model = reading.model
    streams = [*reading.trace.stream[1:], reading.trace.final]
    after_each = model.logits(torch.stack([stream[-1] for stream in streams]))
    for layer, logits in enumerate(after_each[: model.arch.n_layers]):
        yield {
            "layer": layer,
            "rank": 1 + int((logits > logits[reading.answer]).sum()),
            "probability": float(logits.double().softmax(-1)[reading.answer]),
            "tokens": prediction_rows(model, logits, LENS_TOKENS)["token"].tolist(),
        }


def _summary(reading: Reading, prompt: Prompt, ids: Encoded) -> dict[str, object]:
    model = reading.model
    vocabulary = model.vocabulary
    p = reading.logits.softmax(-1)
    uncapped = model.uncapped_logits(model.norm(reading.trace.final[-1])).double()
    explained = uncapped[ids.answer[0]] - (uncapped[ids.versus[0]] if ids.versus else 0)
    cut_together = vocabulary.encode(prompt.text + (prompt.answer or ""))
    cut_apart = vocabulary.encode(prompt.text) + (ids.answer if prompt.answer else [])
    return {
        **prompt.model_dump(),
        "answer": prompt.answer or vocabulary.labels[reading.answer],
        "probability": probability(reading, ids.answer),
        "logit": float(reading.logits[reading.answer]),
        "contrast_probability": None,
        "versus_probability": probability(reading, ids.versus),
        "explained": float(explained),
        "top_token": vocabulary.labels[int(p.argmax())],
        "top_probability": float(p.max()),
        "retokenized": cut_together != cut_apart,
    }


def _token_rows(labels: list[str], ids: Encoded) -> Iterator[dict[str, object]]:
    for part, sequence in vars(ids).items():
        for position, token in enumerate(sequence):
            yield {"part": part, "position": position, "token_id": token, "token": labels[token]}


def explanation(
    reading: Reading, prompt: Prompt, ids: Encoded, means: MeanOutputs | None
) -> dict[Table, pd.DataFrame]:
    """With no means it has no effects, and takes a tenth of the time."""
    model = reading.model
    ids = replace(ids, answer=ids.answer or [reading.answer])
    found = effects(reading, means) if means else {}
    return {
        SUMMARY: pd.DataFrame([_summary(reading, prompt, ids)]),
        ATTRIBUTION: attribution(reading),
        TOKENS: pd.DataFrame(_token_rows(model.vocabulary.labels, ids)),
        PREDICTIONS: prediction_rows(model, reading.logits, PREDICTED),
        PARTS: pd.DataFrame(part_rows(reading, found)),
        LENS: pd.DataFrame(_lens(reading)),
    }


def named_rows(name: str, tables: dict[Table, pd.DataFrame]) -> list[Rows]:
    return [table.rows(rows.assign(prompt=name)) for table, rows in tables.items()]
