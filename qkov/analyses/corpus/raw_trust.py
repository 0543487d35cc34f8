"""Every head's raw tables beside the running model, window by window.

The paths stage reports this. It is measured here, so that the corpus runs through the model once.
"""

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.corpus.schema import TRUST_SUMS
from qkov.circuits.arrays import times
from qkov.circuits.circuit import Factor
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.engine.decomposition import EVERYWHERE, Decomposition
from qkov.measures.resting import Mask, text_in_view
from qkov.measures.trust import SUM_NAMES, Sums, attention_sums, push_sums
from qkov.models.run.attention import each_head
from qkov.models.run.hooks import Recording
from qkov.models.run.model import Model
from qkov.models.run.norms import capped
from qkov.models.run.shapes import PerHead, Windows
from qkov.store.table import Rows, long_form


def _side_of_each_head(by_head: list[Factor], ids: Windows) -> PerHead:
    """A layer's heads read the same embedding, so one product serves them all."""
    distinct, places = ids.unique(return_inverse=True)
    matrices = torch.stack([factor.matrix.T for factor in by_head]).mT
    by_token = each_head(by_head[0].tokens.vectors[distinct], matrices)
    for head, factor in enumerate(by_head):
        if factor.scales is not None:
            by_token[head] /= factor.scales[distinct, None]
    return by_token[:, places].transpose(0, 1)


class RawTrust:
    def __init__(self, model: Model, factors: Factors) -> None:
        self.model = model
        self.factors = factors
        over_vocabulary = factors.outputs.product(factors.outputs).float()
        self.grams = [times(W_O, over_vocabulary) @ W_O.mT for W_O in model.weights.W_O]
        self.sums: dict[str, list[Float[Tensor, "window layer head 3"]]] = {"qk": [], "ov": []}

    def _heads(self, layer: int) -> list[Head]:
        return [Head(layer, head) for head in range(self.model.arch.n_heads)]

    def _qk_sums(self, layer: int, ids: Windows, text: Mask, recording: Recording) -> Sums:
        arch = self.model.arch
        circuits = [self.factors.qk(head) for head in self._heads(layer)]
        queries = _side_of_each_head([circuit.targets for circuit in circuits], ids)
        keys = _side_of_each_head([circuit.sources for circuit in circuits], ids)
        scores = capped(queries @ keys.mT, arch.score_cap)
        counted = text_in_view(text, arch.layers[layer].window)
        return attention_sums(recording.pattern[layer], scores, counted)

    def _ov_sums(self, layer: int, ids: Windows, text: Mask, recording: Recording) -> Sums:
        sources = [self.factors.ov(head).sources for head in self._heads(layer)]
        return push_sums(
            recording.pattern[layer]
            / Decomposition(self.model, recording, EVERYWHERE).logit_scale(layer),
            values=recording.value[layer],
            table_values=_side_of_each_head(sources, ids),
            gram=self.grams[layer],
            text=text,
        )

    def add(self, ids: Windows, text: Mask, recording: Recording) -> None:
        arch = self.model.arch
        qk = torch.zeros(len(ids), arch.n_layers, arch.n_heads, len(SUM_NAMES))
        ov = torch.zeros_like(qk)
        for layer in range(arch.n_layers):
            qk[:, layer] = self._qk_sums(layer, ids, text, recording)
            ov[:, layer] = self._ov_sums(layer, ids, text, recording)
        self.sums["qk"].append(qk)
        self.sums["ov"].append(ov)

    def rows(self, **facts: object) -> Rows:
        columns = {
            f"{circuit}_{name}": sums
            for circuit, by_batch in self.sums.items()
            for name, sums in zip(SUM_NAMES, torch.cat(by_batch).unbind(-1), strict=True)
        }
        return TRUST_SUMS.rows(long_form("window", "layer", "head", **columns), **facts)
