"""One step of a prompt, seen in the tables: a head reads a source and pushes the answer."""

import torch

from qkov.analyses.prompts.prediction import Prediction
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.engine.decomposition import logit_pushes
from qkov.engine.edits import Edit, Spot
from qkov.engine.metrics import LogProbability
from qkov.models.run.model import Model
from qkov.models.run.shapes import Stream

COLLAPSED = 0.5  # of the answer's probability
STAND_INS = (1, 2, 3, 5, 8)  # the numbers of other heads that are tried


def _probability(model: Model, normed: Stream, token: int) -> float:
    logits = model.cap(model.uncapped_logits(normed), normed)
    return float(logits.double().softmax(-1)[token])


def _with_cut(prediction: Prediction, heads: list[Head], position: int) -> float:
    """The answer's probability when these heads give a position no attention from the last."""
    spots = [Spot("pattern", head.layer, (..., head.head, -1, position)) for head in heads]
    cut = [Edit(spot, torch.zeros_like) for spot in spots]
    metric = LogProbability(prediction.model, prediction.answer)
    return float(prediction.run.trials([cut], metric).exp())


def _cut_columns(prediction: Prediction, head: Head, position: int) -> dict[str, object]:
    """If the answer survives the cut, others that push it through that source are cut as well."""
    enough = COLLAPSED * float(prediction.logits.softmax(-1)[prediction.answer])
    alone = _with_cut(prediction, [head], position)
    through = prediction.pushes.by_source[..., position]
    others = [
        other for other in prediction.model.arch.heads() if other != head and through[other] > 0
    ]
    others.sort(key=lambda other: -float(through[other]))
    for count in STAND_INS if alone > enough else ():
        together = _with_cut(prediction, [head, *others[:count]], position)
        if together <= enough:
            names = list(map(str, others[:count]))
            return {"probability_cut": alone, "stand_ins": names, "probability_all_cut": together}
    return {"probability_cut": alone, "stand_ins": [], "probability_all_cut": None}


def strongest_step(prediction: Prediction, factors: Factors) -> dict[str, object]:
    """The largest push on the answer that comes from one head's reading of one token.

    The text must have a token besides BOS.
    """
    model = prediction.model
    recording = prediction.recording
    sources = prediction.is_source.nonzero().squeeze(1).tolist()
    labels = model.vocabulary.labels
    out = prediction.answer
    dest = prediction.ids[-1]
    parts = logit_pushes(prediction.decomposition, [out])

    through_text = parts.by_source[..., sources]
    layer, number, place = torch.unravel_index(through_text.argmax(), through_text.shape)
    head = Head(int(layer), int(number))
    position = sources[place]
    source = prediction.ids[position]
    attention = parts.attention[head][position]

    # What the tables say of it.
    qk = factors.qk(head).block(prediction.ids, [dest])[:, 0].tolist()
    qk_of_others = [qk[other] for other in sources if prediction.ids[other] != source]
    ov = factors.ov(head).rows([source])[0]

    # The logits with that one term taken off.
    scale = prediction.decomposition.logit_scale(head.layer).squeeze()
    value = recording.value[head.layer][head.head, position]
    normed = model.norm(recording.final[-1])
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
        "push": float(parts.by_source[head][position]),
        "final_scale": float(scale),
        "probability": _probability(model, normed, out),
        "probability_without": _probability(model, normed_without, out),
        **_cut_columns(prediction, head, position),
    }
