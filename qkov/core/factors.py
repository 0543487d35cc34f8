"""The factors of every head's circuits: the weights, and the embedding that each layer reads.

QK[source, dest] = (E[source] W_K) . (E[dest] W_query)
OV[source, out]  = (E[source] W_V) . (W_O W_U)[:, out]
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxtyping import Float
from safetensors.torch import load_file
from torch import Tensor

from qkov.core.architecture import FACTORS
from qkov.core.weights import Weights


@dataclass(frozen=True)
class Factors:
    weights: Weights
    embeddings: dict[str, Tensor]  # by kind; normed is always there, for the bigram table
    W_query: Float[Tensor, "layer head d_model d_head"]  # W_Q, scaled, and rotated if rotary
    layer_embedding: list[str]
    params: dict[str, Any]
    digest: str  # of the stored tensors

    @classmethod
    def load(cls, folder: Path = FACTORS) -> "Factors":
        about = json.loads((folder / "factors.json").read_bytes())
        embeddings = load_file(folder / "factors.safetensors")
        W_query = embeddings.pop("W_query")
        facts = (about[name] for name in ("layer_embedding", "params", "digest"))
        return cls(Weights.load(folder), embeddings, W_query, *facts)

    def E(self, layer: int) -> Float[Tensor, "vocab d_model"]:
        return self.embeddings[self.layer_embedding[layer]]

    def origin(self, **params: Any) -> dict[str, Any]:
        return self.weights.arch.origin(factor=self.params, **params)
