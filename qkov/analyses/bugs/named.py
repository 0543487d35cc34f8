"""A skip-trigram bug that the user names: two phrases that share a source."""

from typing import Any

import torch

from qkov.analyses.bugs.params import Case
from qkov.core.circuit import read_direction, write_direction
from qkov.core.factors import Factors
from qkov.core.heads import Head
from qkov.core.vocabulary import Vocabulary
from qkov.models.run.model import Runner, logits
from qkov.models.run.pushes import Pushes, pushes

NAMED = (
    "case:text layer:int head:int source:text phrase:int text:text dest:text out:text "
    "answer:text is_right:bool qk:float qk_median:float ov:float ov_median:float attention:float "
    "push:float head_push:float probability:double"
)
REPAIRS = "case:text phrase:int component:text layer:int head:int push:float"
Rows = list[dict[str, Any]]


def _repairs(lead: Pushes, heads: list[Head]) -> Rows:
    return [
        *({"component": "head", **h._asdict(), "push": float(lead.heads[h].sum())} for h in heads),
        *({"component": "mlp", "layer": layer, "push": x} for layer, x in enumerate(lead.mlp)),
        {"component": "direct", "push": lead.direct},
        {"component": "bias", "push": lead.bias},
    ]


def examine(
    name: str, case: Case, factors: Factors, run: Runner, vocabulary: Vocabulary
) -> tuple[Rows, Rows]:
    """Rows of NAMED, one for each phrase and output, and rows of REPAIRS.

    A source that the model splits is read at its last piece, and an answer by its first.
    """
    weights, key = factors.weights, f"params.yaml: bugs.cases.{name}"
    phrases, labels, heads = (case.first, case.second), vocabulary.labels, weights.arch.heads()
    source = vocabulary.pieces(case.source)[-1]
    outs = [vocabulary.pieces(phrase.answer)[0] for phrase in phrases]
    texts = case.encode(name, vocabulary, weights.arch.context)
    places = [max(n for n, token in enumerate(ids) if token == source) for ids in texts]
    traces = [run(ids) for ids in texts]
    found = [[pushes(weights, trace, out) for out in outs] for trace in traces]

    if case.head == "auto":  # the head whose weakest push through the source is the strongest
        through = [
            one.heads[..., place] for pair, place in zip(found, places, strict=True) for one in pair
        ]
        head = heads[int(torch.stack(through).amin(0).argmax())]
    else:
        (head,) = weights.arch.heads(case.head, f"{key}.head")
    qk = factors.E(head.layer) @ read_direction(factors, head, [source])[0]
    ov = write_direction(factors, head, [source])[0] @ weights.W_U

    rows, repairs = [], []
    for n, (ids, trace, place) in enumerate(zip(texts, traces, places, strict=True)):
        p = logits(weights, trace.residual[-1][-1]).double().softmax(-1)
        which = {"case": name, "phrase": n + 1}
        for m, out in enumerate(outs):
            push = found[n][m]
            numbers = {
                "qk": qk[ids[-1]],
                "qk_median": qk.median(),
                "ov": ov[out],
                "ov_median": ov.median(),
            }
            numbers |= {"attention": push.attention[head][place], "push": push.heads[head][place]}
            numbers |= {"head_push": push.heads[head].sum(), "probability": p[out]}
            rows.append(
                which
                | head._asdict()
                | {"source": labels[source], "text": phrases[n].text, "dest": labels[ids[-1]]}
                | {"out": labels[out], "answer": phrases[m].answer, "is_right": m == n}
                | {column: float(value) for column, value in numbers.items()}
            )
        repairs += [
            which | row for row in _repairs(pushes(weights, trace, outs[n], outs[1 - n]), heads)
        ]
    return rows, repairs
