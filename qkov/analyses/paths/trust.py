"""Trust in every head's raw tables, gathered over the corpus."""

from typing import Any

import torch
from torch import Tensor

from qkov.circuits.arrays import times
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.measures.trust import attention_sums, correlation, push_sums
from qkov.models.run.attention import causal_softmax
from qkov.models.run.model import Model, Trace
from qkov.models.run.norms import capped
from qkov.store.table import long_form


class Trust:
    def __init__(self, model: Model, factors: Factors) -> None:
        self.model, self.factors, W_O = model, factors, model.weights.W_O
        over_tokens = factors.outputs.product(factors.outputs).float()
        self.grams = [times(W, over_tokens) @ W.mT for W in W_O]
        shape = (model.arch.n_layers, model.arch.n_heads, 3)
        self.qk_sums, self.ov_sums = torch.zeros(2, *shape, dtype=torch.float64)

    def add(self, ids: Tensor, trace: Trace) -> None:
        """From one sequence, whose trace has the stream, values, patterns and outputs."""
        arch, first = self.model.arch, self.model.arch.first
        text, scale = ids[first:], self.model.norm_scale(trace["stream"][-1][first:])
        for layer, about in enumerate(arch.layers):
            heads = [Head(layer, n) for n in range(arch.n_heads)]
            pattern, values = trace["pattern"][layer][:, first:, first:], trace["value"][layer]
            scores = torch.stack([self.factors.qk(head).T.block(text, text) for head in heads])
            predicted = causal_softmax(capped(scores, arch.score_cap), about.window)
            self.qk_sums[layer] += attention_sums(pattern, predicted)
            table_values = torch.stack([self.factors.ov(head).sources[text] for head in heads])
            divisor = scale * self.model.write_scale(layer, trace["output"][layer])[:, first:]
            pushes = pattern / divisor, values[:, first:], table_values, self.grams[layer]
            self.ov_sums[layer] += push_sums(*pushes)

    def columns(self) -> dict[str, Any]:
        qk_trust, ov_trust = correlation(self.qk_sums), correlation(self.ov_sums)
        return long_form("layer", "head", qk_trust=qk_trust, ov_trust=ov_trust)
