"""What an MLP reads, as its mean plus three maps: of the token's embedding, of the previous one's,
and of a decaying sum of the earlier ones'. It is the fit that descriptions make, with one more map.
"""

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.circuits.arrays import times
from qkov.measures.resting import Mask
from qkov.measures.ridge import Maps, Ridge
from qkov.models.run.shapes import Windows

DECAY = 0.8  # for each token further back
PENALTIES = (1.0, 1.25, 2.0)

Features = Float[Tensor, "token 3*d_model"]
Inputs = Float[Tensor, "token d_model"]


def features(E: Tensor, centre: Tensor, ids: Windows, is_text: Mask) -> Features:
    """Of each token that is text: the three embeddings side by side. Others count as the centre."""
    own = (E[ids] - centre) * is_text[..., None]
    distances = torch.arange(ids.shape[1])[:, None] - torch.arange(ids.shape[1])
    decay = torch.where(distances >= 2, DECAY ** (distances - 2.0).clamp(min=0), 0)
    previous = torch.cat([torch.zeros_like(own[:, :1]), own[:, :-1]], dim=1)
    return torch.cat([own[is_text], previous[is_text], (decay @ own)[is_text]], dim=1)


class Sums:
    """The regression's sums for all the layers that read one embedding. They do not grow."""

    def __init__(self, d_model: int, layers: list[int]) -> None:
        width = len(PENALTIES) * d_model
        self.n_tokens = 0
        self.features = torch.zeros(width)
        self.gram = torch.zeros(width, width)
        self.inputs = {layer: torch.zeros(d_model) for layer in layers}
        self.products = {layer: torch.zeros(width, d_model) for layer in layers}

    def add(self, own: Features, inputs: dict[int, Inputs]) -> None:
        self.n_tokens += len(own)
        self.features += own.sum(0)
        by_feature = own.T.contiguous()
        self.gram += times(by_feature, own)
        for layer in self.inputs:
            self.inputs[layer] += inputs[layer].sum(0)
            self.products[layer] += times(by_feature, inputs[layer])

    def covariances(self) -> Maps:
        """Of each of the three embeddings with itself."""
        blocks = self._centred_gram().unflatten(0, (len(PENALTIES), -1))
        blocks = blocks.unflatten(2, (len(PENALTIES), -1))
        covariances: Tensor = blocks.diagonal(dim1=0, dim2=2).movedim(-1, 0) / self.n_tokens
        return covariances

    def _centred_gram(self) -> Tensor:
        return self.gram.addr(self.features, self.features, alpha=-1 / self.n_tokens)

    def fitted(self) -> dict[int, tuple[Tensor, Maps]]:
        """By layer: the input where all three embeddings are 0, and the maps."""
        ridge = Ridge(self._centred_gram(), self.n_tokens, PENALTIES)
        mean_features = self.features / self.n_tokens
        fits = {}
        for layer, summed in self.inputs.items():
            products = self.products[layer] - mean_features.outer(summed)
            maps = ridge.maps(products.unflatten(0, (len(PENALTIES), -1)))
            fits[layer] = summed / self.n_tokens - mean_features @ maps.flatten(0, 1), maps
        return fits
