"""One step of a prompt, seen in the tables: a head reads a source and pushes the answer."""

import torch

from qkov.analyses.prompts.reading import Reading
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.measures.pushes import pushes
from qkov.models.run.model import Model
from qkov.models.run.shapes import Stream


def _probability(model: Model, normed: Stream, token: int) -> float:
    logits = model.cap(model.uncapped_logits(normed), normed)
    return float(logits.double().softmax(-1)[token])


def strongest_step(reading: Reading, factors: Factors) -> dict[str, object]:
    """The largest push on the answer that comes from one head's reading of one token.

    Some token of the text must be no resting token.
    """
    model = reading.model
    trace = reading.trace
    sources = reading.is_text.nonzero().squeeze(1).tolist()
    labels = model.vocabulary.labels
    out = reading.answer
    dest = reading.ids[-1]
    parts = pushes(model, trace, out)

    through_text = parts.heads[..., sources]
    layer, number, place = torch.unravel_index(through_text.argmax(), through_text.shape)
    head = Head(int(layer), int(number))
    position = sources[place]
    source = reading.ids[position]
    attention = parts.attention[head][position]

    # What the tables say of it.
    qk = factors.qk(head).block(reading.ids, [dest])[:, 0].tolist()
    qk_of_others = [qk[other] for other in sources if reading.ids[other] != source]
    ov = factors.ov(head).rows([source])[0]

    # The logits with that one term taken off.
    output_scale = model.attention.output_scale(head.layer, trace.output[head.layer])[0, -1]
    scale = model.norm_scale(trace.final[-1]) * output_scale
    value = trace.value[head.layer][head.head, position]
    normed = model.norm(trace.final[-1])
    normed_without = normed - attention * value @ model.weights.W_O[head] / scale
    return {
        **head._asdict(),
        "source": labels[source],
        "dest": labels[dest],
        "out": labels[out],
        "qk": qk[position],
        "qk_others": max(qk_of_others, default=None),
        "ov": float(ov[out]),
        "ov_rank": 1 + int((ov > ov[out]).sum()),
        "attention": float(attention),
        "push": float(parts.heads[head][position]),
        "final_scale": float(scale),
        "probability": _probability(model, normed, out),
        "probability_without": _probability(model, normed_without, out),
    }
