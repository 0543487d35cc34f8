"""A skip-trigram bug that the user names: two phrases that share a source."""

from collections.abc import Iterator
from typing import NamedTuple

import torch

from qkov.analyses.bugs.params import Case
from qkov.analyses.bugs.schema import NAMED, REPAIRS
from qkov.circuits.architecture import Architecture
from qkov.circuits.components import End, Head
from qkov.circuits.factors import Factors
from qkov.engine.decomposition import BIASES, PUSH_SITES, Decomposition, Pushes, logit_pushes
from qkov.models.run.model import Model
from qkov.store.table import Rows


class PhraseRun(NamedTuple):
    dest: int
    source_at: int  # the source's last position
    decomposition: Decomposition
    pushes: list[Pushes]  # on the first phrase's answer, and on the second's


def _run_phrase(model: Model, ids: list[int], source: int, outs: list[int]) -> PhraseRun:
    source_at = max(position for position, token in enumerate(ids) if token == source)
    decomposition = Decomposition(model, model.record(ids, *PUSH_SITES))
    pushes = [logit_pushes(decomposition, [out]) for out in outs]
    return PhraseRun(ids[-1], source_at, decomposition, pushes)


def _likeliest_head(heads: list[Head], runs: list[PhraseRun]) -> Head:
    """The one whose weakest push through the source, of the four, is the strongest."""
    through_source = [parts.by_source[..., run.source_at] for run in runs for parts in run.pushes]
    return heads[int(torch.stack(through_source).amin(0).argmax())]


def _repairs(lead: Pushes, arch: Architecture) -> Iterator[dict[str, object]]:
    for head in arch.heads():
        yield {"component": "head", **head._asdict(), "push": lead.parts[head]}
    for mlp in arch.mlps():
        yield {"component": "mlp", "layer": mlp.layer, "push": lead.parts[mlp]}
    yield {"component": "direct", "push": lead.parts[End.EMBEDDING]}
    yield {"component": "bias", "push": lead.parts[BIASES]}


def examine(name: str, case: Case, model: Model, factors: Factors) -> Iterator[Rows]:
    """A source that the model splits is read at its last piece, and an answer by its first."""
    arch = model.arch
    vocabulary = model.vocabulary
    phrases = (case.first, case.second)
    source = vocabulary.pieces(case.source)[-1]
    outs = [vocabulary.pieces(phrase.answer)[0] for phrase in phrases]
    texts = case.encode(name, vocabulary, arch.context)
    runs = [_run_phrase(model, ids, source, outs) for ids in texts]
    if case.head == "auto":
        head = _likeliest_head(arch.heads(), runs)
    else:
        (head,) = arch.heads(case.head, f"params.yaml: bugs.cases.{name}.head")
    qk = factors.qk(head).rows([source])[0]
    ov = factors.ov(head).rows([source])[0]

    for index, run in enumerate(runs):
        which = {"case": name, "phrase": index + 1}
        p = model.logits(run.decomposition.recording.final[-1]).double().softmax(-1)
        for answer_index, (out, parts) in enumerate(zip(outs, run.pushes, strict=True)):
            row = {
                **head._asdict(),
                "source": vocabulary.labels[source],
                "text": phrases[index].text,
                "dest": vocabulary.labels[run.dest],
                "out": vocabulary.labels[out],
                "answer": phrases[answer_index].answer,
                "is_right": answer_index == index,
                "qk": float(qk[run.dest]),
                "qk_median": float(qk.median()),
                "ov": float(ov[out]),
                "ov_median": float(ov.median()),
                "attention": float(parts.attention[head][run.source_at]),
                "push": float(parts.by_source[head][run.source_at]),
                "head_push": float(parts.by_source[head].sum()),
                "probability": float(p[out]),
            }
            yield NAMED.rows([which | row])
        lead = logit_pushes(run.decomposition, [outs[index]], [outs[1 - index]])
        yield REPAIRS.rows([which | row for row in _repairs(lead, arch)])
