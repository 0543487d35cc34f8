from collections.abc import Iterator

import pandas as pd
import torch

from qkov.analyses.prompts.params import Encoded, Prompt, PromptsParams, check_size
from qkov.analyses.prompts.tables import ATTRIBUTION, SUMMARY, TOKENS
from qkov.core.table import Rows, long_form
from qkov.models.run.model import Model
from qkov.models.run.pushes import SITES, Pushes, pushes


def _probability(model: Model, text: list[int], answer: list[int]) -> float | None:
    """The product of the probabilities of the answer's pieces."""
    if not text or not answer:
        return None
    final = model(text + answer[:-1])[len(text) - 1 :]
    log_p = model.logits(final).double().log_softmax(-1)
    return float(log_p[torch.arange(len(answer)), answer].sum().exp())


def _attribution(found: Pushes) -> pd.DataFrame:
    heads = long_form("layer", "head", "position", attention=found.attention, push=found.heads)
    last = {"position": found.heads.shape[-1] - 1}
    others = [
        {"component": "direct", "push": found.direct} | last,
        *({"component": "mlp", "layer": n, "push": x} | last for n, x in enumerate(found.mlp)),
        {"component": "bias", "push": found.bias},
    ]
    return pd.concat([pd.DataFrame(heads).assign(component="head"), pd.DataFrame(others)])


def _explain(model: Model, name: str, prompt: Prompt, ids: Encoded) -> Iterator[Rows]:
    vocabulary, trace = model.vocabulary, model.trace(ids.text, *SITES)
    scores = model.logits(trace["stream"][-1][-1]).double()
    p, first, versus = scores.softmax(-1), ids.answer[0], next(iter(ids.versus), None)
    together = vocabulary.encode(prompt.text + prompt.answer)
    single = len(ids.answer) == 1
    summary = prompt.model_dump() | {
        "prompt": name,
        "probability": float(p[first]) if single else _probability(model, ids.text, ids.answer),
        "logit": float(scores[first]),
        "contrast_probability": _probability(model, ids.contrast, ids.answer),
        "versus_probability": _probability(model, ids.text, ids.versus),
        "explained": float(scores[first] - (0 if versus is None else scores[versus])),
        "top_token": vocabulary.labels[int(p.argmax())],
        "top_probability": float(p.max()),
        "retokenized": together != vocabulary.encode(prompt.text) + ids.answer,
    }
    yield SUMMARY.rows([summary])
    yield ATTRIBUTION.rows(_attribution(pushes(model, trace, first, versus)).assign(prompt=name))
    tokens = [
        {"part": part, "position": n, "token_id": token, "token": vocabulary.labels[token]}
        for part, sequence in vars(ids).items()
        for n, token in enumerate(sequence)
    ]
    yield TOKENS.rows(pd.DataFrame(tokens).assign(prompt=name))


def analyse(model: Model, params: PromptsParams) -> Iterator[Rows]:
    prompts, arch = params.root, model.arch
    ids = {name: one.encode(name, model.vocabulary, arch.context) for name, one in prompts.items()}
    check_size(list(ids.values()), len(arch.heads()))
    yield from (table.rows() for table in (SUMMARY, ATTRIBUTION, TOKENS))
    for name, prompt in prompts.items():
        yield from _explain(model, name, prompt, ids[name])
