"""The factors of every head's circuits: the weights, and the embedding that each layer reads.

QK[source, dest] = (E[source] W_K) . (E[dest] query_matrix)
OV[source, out]  = (E[source] W_V) . (W_O W_U)[:, out]
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxtyping import Float
from safetensors.torch import load_file
from torch import Tensor

from qkov.heads import Head
from qkov.io.architecture import FACTORS
from qkov.io.weights import Weights
from qkov.maths.attention import rotate


@dataclass(frozen=True)
class Factors:
    weights: Weights
    embeddings: dict[str, Tensor]  # by kind; normed is always there, for the bigram table
    layer_embedding: list[str]
    params: dict[str, Any]

    @classmethod
    def load(cls, folder: Path = FACTORS) -> "Factors":
        about = json.loads((folder / "factors.json").read_bytes())
        embeddings = load_file(folder / "embeddings.safetensors")
        return cls(Weights.load(folder), embeddings, about["layer_embedding"], about["params"])

    def E(self, layer: int) -> Float[Tensor, "vocab d_model"]:
        return self.embeddings[self.layer_embedding[layer]]

    def query_matrix(self, head: Head) -> Float[Tensor, "d_model d_head"]:
        """W_Q with the score's scale, and the rotation for the chosen distance, folded in."""
        weights = self.weights
        W_Q = weights.W_Q[head] * weights.arch.score_scales[head.layer]
        if weights.frequencies is None:
            return W_Q
        return rotate(W_Q, weights.frequencies * self.params["rotary_distance"])

    def origin(self, **params: Any) -> dict[str, Any]:
        return self.weights.arch.origin(factor=self.params, **params)
