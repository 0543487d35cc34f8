"""K-composition between all heads, beside TransformerLens's all_composition_scores."""

from collections.abc import Iterator

import torch

from benchmarks.inputs import MODEL
from benchmarks.lines import Line
from benchmarks.processes import Timed, measure, timed
from qkov.analyses.composition.work import composition_scores
from qkov.circuits.weights import Weights

KIND = "K"


def lines(quick: bool) -> Iterator[Line]:
    work = f"{KIND}-composition"
    name = "all_composition_scores"
    ours = measure(with_qkov)
    if quick:
        yield Line(work, name, ours, None, "faster", 20, note="the peer has no quick size")
        return
    peer = measure(with_lens)
    agrees = torch.allclose(ours.answer.nan_to_num(), peer.answer, atol=1e-4)
    yield Line(work, name, ours, peer, "faster", 20, agrees, "loading is not timed on either side")
    yield Line(work, name, ours, peer, "memory", 0.1)


def with_qkov() -> Timed:
    weights = Weights.load()
    matrices = (weights.W_Q, weights.W_K, weights.W_V, weights.W_O)
    return timed(lambda: composition_scores(KIND, *matrices))


def with_lens() -> Timed:
    from benchmarks.bare_lens import load

    with torch.no_grad():
        bridge = load(str(MODEL))
        return timed(lambda: bridge.all_composition_scores(KIND).scores)
