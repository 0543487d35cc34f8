"""A skip-trigram bug that the user names: two phrases that share a source."""

from collections.abc import Iterator
from typing import Any

import torch

from qkov.analyses.bugs.params import Case
from qkov.analyses.bugs.tables import NAMED, REPAIRS
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.measures.pushes import SITES, Pushes, pushes
from qkov.models.run.model import Model
from qkov.store.table import Rows


def _repairs(lead: Pushes, heads: list[Head]) -> list[dict[str, Any]]:
    return [
        *({"component": "head", **h._asdict(), "push": float(lead.heads[h].sum())} for h in heads),
        *({"component": "mlp", "layer": layer, "push": x} for layer, x in enumerate(lead.mlp)),
        {"component": "direct", "push": lead.direct},
        {"component": "bias", "push": lead.bias},
    ]


def examine(name: str, case: Case, model: Model, factors: Factors) -> Iterator[Rows]:
    """A source that the model splits is read at its last piece, and an answer by its first."""
    arch, vocabulary, key = model.arch, model.vocabulary, f"params.yaml: bugs.cases.{name}"
    phrases, labels, heads = (case.first, case.second), vocabulary.labels, arch.heads()
    source = vocabulary.pieces(case.source)[-1]
    outs = [vocabulary.pieces(phrase.answer)[0] for phrase in phrases]
    texts = case.encode(name, vocabulary, arch.context)
    places = [max(n for n, token in enumerate(ids) if token == source) for ids in texts]
    traces = [model.trace(ids, *SITES) for ids in texts]
    found = [[pushes(model, trace, out) for out in outs] for trace in traces]

    if case.head == "auto":  # the head whose weakest push through the source is the strongest
        through = [
            one.heads[..., place] for pair, place in zip(found, places, strict=True) for one in pair
        ]
        head = heads[int(torch.stack(through).amin(0).argmax())]
    else:
        (head,) = arch.heads(case.head, f"{key}.head")
    qk, ov = (circuit.rows([source])[0] for circuit in (factors.qk(head), factors.ov(head)))
    same = {"source": labels[source], "qk_median": float(qk.median()), **head._asdict()}
    same["ov_median"] = float(ov.median())

    for n, (ids, trace, place) in enumerate(zip(texts, traces, places, strict=True)):
        p = model.logits(trace["stream"][-1][-1]).double().softmax(-1)
        which = {"case": name, "phrase": n + 1}
        phrase = {"text": phrases[n].text, "dest": labels[ids[-1]], "qk": float(qk[ids[-1]])}
        for m, (out, push) in enumerate(zip(outs, found[n], strict=True)):
            output = {
                "out": labels[out],
                "answer": phrases[m].answer,
                "is_right": m == n,
                "ov": float(ov[out]),
                "attention": float(push.attention[head][place]),
                "push": float(push.heads[head][place]),
                "head_push": float(push.heads[head].sum()),
                "probability": float(p[out]),
            }
            yield NAMED.rows([which | same | phrase | output])
        lead = pushes(model, trace, outs[n], outs[1 - n])
        yield REPAIRS.rows([which | row for row in _repairs(lead, heads)])
