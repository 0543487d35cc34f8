"""For each prompt: what the model predicts, and which parts push the answer."""

from collections.abc import Iterator

import pandas as pd
import torch

from qkov.analyses.prompts.params import Encoded, Prompt, PromptsParams, check_size
from qkov.analyses.prompts.step import strongest_step
from qkov.analyses.prompts.tables import (
    ATTRIBUTION,
    CONTRAST_ATTRIBUTION,
    SKIP_TRIGRAM,
    SUMMARY,
    TOKENS,
)
from qkov.circuits.factors import Factors
from qkov.measures.pushes import pushes, trace_for_pushes
from qkov.measures.resting import is_text
from qkov.models.run.hooks import Trace
from qkov.models.run.model import Model
from qkov.store.table import Rows, long_form


def _probability(model: Model, text: list[int], trace: Trace, answer: list[int]) -> float | None:
    """The product of the probabilities of the answer's pieces. `trace` is the text's."""
    if not answer:
        return None
    final = trace.final if len(answer) == 1 else model(text + answer[:-1])
    log_p = model.logits(final[len(text) - 1 :]).double().log_softmax(-1)
    return float(log_p[torch.arange(len(answer)), answer].sum().exp())


def _attribution(model: Model, ids: Encoded, trace: Trace) -> pd.DataFrame:
    parts = pushes(model, trace, ids.answer[0], ids.versus[0] if ids.versus else None)
    heads = long_form("layer", "head", "position", attention=parts.attention, push=parts.heads)
    last = len(trace.final) - 1
    direct = {"component": "direct", "position": last, "push": parts.direct}
    mlps = [
        {"component": "mlp", "layer": layer, "position": last, "push": push}
        for layer, push in enumerate(parts.mlp)
    ]
    bias = {"component": "bias", "push": parts.bias}
    others = pd.DataFrame([direct, *mlps, bias])
    return pd.concat([pd.DataFrame(heads).assign(component="head"), others])


def _summary(model: Model, prompt: Prompt, ids: Encoded, trace: Trace) -> dict[str, object]:
    vocabulary = model.vocabulary
    logits = model.logits(trace.final[-1]).double()
    p = logits.softmax(-1)
    uncapped = model.uncapped_logits(model.norm(trace.final[-1])).double()
    explained = uncapped[ids.answer[0]] - (uncapped[ids.versus[0]] if ids.versus else 0)
    cut_together = vocabulary.encode(prompt.text + prompt.answer)
    return {
        **prompt.model_dump(),
        "probability": _probability(model, ids.text, trace, ids.answer),
        "logit": float(logits[ids.answer[0]]),
        "contrast_probability": None,
        "versus_probability": _probability(model, ids.text, trace, ids.versus),
        "explained": float(explained),
        "top_token": vocabulary.labels[int(p.argmax())],
        "top_probability": float(p.max()),
        "retokenized": cut_together != vocabulary.encode(prompt.text) + ids.answer,
    }


def _explain(
    model: Model, factors: Factors, name: str, prompt: Prompt, ids: Encoded
) -> Iterator[Rows]:
    trace = trace_for_pushes(model, ids.text)
    summary = {"prompt": name} | _summary(model, prompt, ids, trace)
    yield ATTRIBUTION.rows(_attribution(model, ids, trace).assign(prompt=name))
    if ids.contrast:
        on_contrast = trace_for_pushes(model, ids.contrast)
        summary["contrast_probability"] = _probability(model, ids.contrast, on_contrast, ids.answer)
        yield CONTRAST_ATTRIBUTION.rows(_attribution(model, ids, on_contrast).assign(prompt=name))
    yield SUMMARY.rows([summary])
    if model.arch.n_layers and is_text(trace).any():
        yield SKIP_TRIGRAM.rows([{"prompt": name} | strongest_step(model, factors, ids, trace)])
    labels = model.vocabulary.labels
    tokens = [
        {"part": part, "position": position, "token_id": token, "token": labels[token]}
        for part, sequence in vars(ids).items()
        for position, token in enumerate(sequence)
    ]
    yield TOKENS.rows(pd.DataFrame(tokens).assign(prompt=name))


def analyse(model: Model, factors: Factors, params: PromptsParams) -> Iterator[Rows]:
    prompts = params.root
    encoded = {
        name: prompt.encode(name, model.vocabulary, model.arch.context)
        for name, prompt in prompts.items()
    }
    check_size(list(encoded.values()), len(model.arch.heads()))
    for table in (SUMMARY, ATTRIBUTION, CONTRAST_ATTRIBUTION, SKIP_TRIGRAM, TOKENS):
        yield table.rows()  # so that each is written, even with no prompts
    for name, prompt in prompts.items():
        yield from _explain(model, factors, name, prompt, encoded[name])
