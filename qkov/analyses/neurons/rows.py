"""Neurons' tables over the vocabulary: the top tokens of what each reads, and of what it writes."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from qkov.analyses.neurons.survey import Survey
from qkov.circuits.factors import Factors
from qkov.engine.readout import LEAST_SPREAD, STANDS_OUT
from qkov.measures.neurons import TABLES
from qkov.models.run.model import Model
from qkov.models.run.products import through

FEW = 64  # rows, whose dense product is quicker than starting the compiled top-k
COVARIANCE_TOKENS = 8192  # at a time

Some = list[int] | slice  # of a layer's neurons


class Top(NamedTuple):
    scores: Float[Tensor, "neuron k"]
    ids: Int[Tensor, "neuron k"]


Reads = dict[tuple[str, str], Top]  # by input and table. A gate's come first


class Writes(NamedTuple):
    """The k most raised tokens, and then the k most lowered."""

    scores: Float[Tensor, "neuron 2 k"]
    ids: Int[Tensor, "neuron 2 k"]
    is_clear: Bool[Tensor, "neuron 2 k"]
    spread: Float[Tensor, " neuron"]


def _top(rows: Tensor, columns: Tensor, k: int) -> Top:
    k = min(k, len(columns))
    if len(rows) <= FEW:
        return Top(*through(rows, columns.T).topk(k))
    from qkov.kernels.topk import top_k

    return Top(*top_k(rows, columns, k))


@dataclass(frozen=True)
class NeuronTables:
    model: Model
    factors: Factors
    survey: Survey

    def reads(self, layer: int, neurons: Some, k: int) -> Reads:
        own = self.survey.layers[layer]
        common = self.survey.common
        embeddings = self.factors.E(layer).vectors[common] - own.centre
        inputs = self.model.mlps.input_vectors(layer, neurons)
        sign = own.sign[neurons, None]
        signs = [sign if name == "in" else torch.ones_like(sign) for name in inputs]
        vectors = torch.stack(list(inputs.values())) * torch.stack(signs)
        folded = vectors[:, None] @ own.maps.mT
        scores, places = _top(folded.flatten(end_dim=-2), embeddings, k)
        by_table = (len(inputs), len(TABLES), len(sign), -1)
        scores, ids = scores.view(by_table), common[places].view(by_table)
        return {
            (name, table): Top(signs[place] * scores[place, number], ids[place, number])
            for place, name in enumerate(inputs)
            for number, table in enumerate(TABLES)
        }

    @cached_property
    def _logit_covariance(self) -> Float[Tensor, "d_model d_model"]:
        """Its quadratic form is the variance of the logits that a vector writes."""
        unembeddings = self.model.weights.W_U.T
        parts = (part.float() for part in unembeddings.split(COVARIANCE_TOKENS))
        return sum((part.T @ part for part in parts), torch.zeros(())) / len(unembeddings)

    def _deviations(self, vectors: Tensor) -> Tensor:
        variances: Tensor = ((vectors @ self._logit_covariance) * vectors).sum(1)
        return variances.clamp(min=0).sqrt()

    def _written(self, layer: int, neurons: Some) -> Tensor:
        return self.model.without_mean(self.model.mlps.output_vectors(layer, neurons))

    def spreads(self, layer: int, neurons: Some) -> Float[Tensor, " neuron"]:
        """Of each one's logits, over that of a random direction of its length."""
        vectors = self._written(layer, neurons)
        usual = self._logit_covariance.diagonal().mean().sqrt()
        return torch.nan_to_num(self._deviations(vectors) / (usual * vectors.norm(dim=1)))

    def writes(self, layer: int, neurons: Some, k: int) -> Writes:
        vectors = self._written(layer, neurons)
        both_ways = torch.stack([vectors, -vectors], dim=1)
        sizes, ids = _top(both_ways.flatten(0, 1), self.model.weights.W_U.T, k)
        sizes, ids = (values.view(len(vectors), 2, -1) for values in (sizes, ids))
        spread = self.spreads(layer, neurons)
        stands_out = sizes >= STANDS_OUT * self._deviations(vectors)[:, None, None]
        is_clear = stands_out & (spread >= LEAST_SPREAD)[:, None, None]
        return Writes(sizes * torch.tensor([[1], [-1]]), ids, is_clear, spread)
