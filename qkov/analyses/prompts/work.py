from collections.abc import Iterator
from typing import Any

import pandas as pd
import torch

from qkov.analyses.prompts.params import Encoded, Prompt, PromptsParams, check_size
from qkov.analyses.prompts.tables import (
    ATTRIBUTION,
    CONTRAST_ATTRIBUTION,
    SKIP_TRIGRAM,
    SUMMARY,
    TOKENS,
)
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.measures.pushes import SITES, Pushes, pushes
from qkov.models.run.model import Model, Trace
from qkov.store.table import Rows, long_form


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


def _skip_trigram(model: Model, factors: Factors, ids: Encoded, trace: Trace) -> dict[str, Any]:
    """The largest push on the answer that comes from one head's reading of one token."""
    first, labels, out = model.arch.first, model.vocabulary.labels, ids.answer[0]
    found = pushes(model, trace, out)
    on_text = found.heads[..., first:]
    layer, number, place = map(int, torch.unravel_index(on_text.argmax(), on_text.shape))
    head, place, final = Head(layer, number), place + first, trace["stream"][-1][-1]
    source, attention, scale = (
        ids.text[place],
        found.attention[head][place],
        model.norm_scale(final),
    )
    qk, ov = (
        factors.qk(head).block(ids.text, ids.text[-1:])[:, 0],
        factors.ov(head).rows([source])[0],
    )
    others = [float(qk[n]) for n in range(first, len(qk)) if ids.text[n] != source]
    scale = scale * model.write_scale(layer, trace["output"][layer])[0, -1]
    value = model.read(trace["stream"][layer][place]) @ factors.W_V(head)
    normed = model.norm(final)
    without = normed - attention * value @ model.weights.W_O[head] / scale
    p, p_without = (model.cap(model.uncapped(x), x).double().softmax(-1) for x in (normed, without))
    return head._asdict() | {
        "source": labels[source],
        "dest": labels[ids.text[-1]],
        "out": labels[out],
        "qk": float(qk[place]),
        "qk_others": max(others, default=None),
        "ov": float(ov[out]),
        "ov_rank": 1 + int((ov > ov[out]).sum()),
        "attention": float(attention),
        "push": float(found.heads[head][place]),
        "final_scale": float(scale),
        "probability": float(p[out]),
        "probability_without": float(p_without[out]),
    }


def _explain(
    model: Model, factors: Factors, name: str, prompt: Prompt, ids: Encoded
) -> Iterator[Rows]:
    vocabulary, trace = model.vocabulary, model.trace(ids.text, *SITES)
    final = trace["stream"][-1][-1]
    scores, uncapped = model.logits(final).double(), model.uncapped(model.norm(final)).double()
    p, first, versus = scores.softmax(-1), ids.answer[0], next(iter(ids.versus), None)
    together = vocabulary.encode(prompt.text + prompt.answer)
    single = len(ids.answer) == 1
    summary = prompt.model_dump() | {
        "prompt": name,
        "probability": float(p[first]) if single else _probability(model, ids.text, ids.answer),
        "logit": float(scores[first]),
        "contrast_probability": _probability(model, ids.contrast, ids.answer),
        "versus_probability": _probability(model, ids.text, ids.versus),
        "explained": float(uncapped[first] - (0 if versus is None else uncapped[versus])),
        "top_token": vocabulary.labels[int(p.argmax())],
        "top_probability": float(p.max()),
        "retokenized": together != vocabulary.encode(prompt.text) + ids.answer,
    }
    yield SUMMARY.rows([summary])
    yield ATTRIBUTION.rows(_attribution(pushes(model, trace, first, versus)).assign(prompt=name))
    if ids.contrast:
        on_contrast = pushes(model, model.trace(ids.contrast, *SITES), first, versus)
        yield CONTRAST_ATTRIBUTION.rows(_attribution(on_contrast).assign(prompt=name))
    if model.arch.n_layers and len(ids.text) > model.arch.first:
        yield SKIP_TRIGRAM.rows([{"prompt": name} | _skip_trigram(model, factors, ids, trace)])
    tokens = [
        {"part": part, "position": n, "token_id": token, "token": vocabulary.labels[token]}
        for part, sequence in vars(ids).items()
        for n, token in enumerate(sequence)
    ]
    yield TOKENS.rows(pd.DataFrame(tokens).assign(prompt=name))


def analyse(model: Model, factors: Factors, params: PromptsParams) -> Iterator[Rows]:
    prompts, arch = params.root, model.arch
    ids = {name: one.encode(name, model.vocabulary, arch.context) for name, one in prompts.items()}
    check_size(list(ids.values()), len(arch.heads()))
    yield from (
        table.rows() for table in (SUMMARY, ATTRIBUTION, CONTRAST_ATTRIBUTION, SKIP_TRIGRAM, TOKENS)
    )
    for name, prompt in prompts.items():
        yield from _explain(model, factors, name, prompt, ids[name])
