"""What a layer sees of a token: a ridge regression of its input on the token and the one before."""

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.circuits.arrays import times
from qkov.measures.resting import Mask
from qkov.models.run.shapes import Windows

# The ridge's strength on each of the two maps, as a number of tokens that agree with its prior.
OWN_PENALTY = 1.0
PREVIOUS_PENALTY = 1.25
# That suits maps of about GPT-2's size. Larger ones have more to fit from as much text, and their
# ridge grows with their entries.
USUAL_ENTRIES = 2**19


def _token_part(
    vectors: Float[Tensor, "window pos width"], resting: Mask
) -> Float[Tensor, "token width"]:
    """The vectors less each position's mean and each window's: neither is a token's doing.

    Resting tokens count as 0, so the vectors must have a mean of about 0 over the others.
    """
    vectors = vectors.masked_fill(resting[..., None], 0)
    vectors -= vectors.mean(0)
    vectors -= vectors.mean(1, keepdim=True)
    return vectors.masked_fill_(resting[..., None], 0).flatten(0, 1)


class Regression:
    """The regression's sums over a text, which serve every layer that reads this embedding.

    Each map is shrunk toward a multiple of the identity. Shrinking toward zero would lose the
    tokens that the text lacks, which is most of them. Resting tokens are left out, and the first
    position is always one.
    """

    def __init__(self, E: Float[Tensor, "vocab d_model"], ids: Windows, resting: Mask) -> None:
        self.resting = resting[:, 1:]
        distinct, places = ids.unique(return_inverse=True)
        own = places[:, 1:]
        previous = places[:, :-1]
        self.sides = (own, previous)
        self.mean_token = E[distinct][own[~self.resting]].mean(0)
        self.embeddings = E[distinct] - self.mean_token

        d_model = E.shape[1]
        on_own = self._products_with(self.embeddings[own])
        on_previous = self._products_with(self.embeddings[previous])
        gram = torch.cat([on_own, on_previous], dim=-1).flatten(0, 1).double()
        blocks = gram.view(2, d_model, 2, d_model)
        self.block_traces = torch.einsum("aibi->ab", blocks)
        square_per_token = (self.block_traces.diagonal() / own.numel()).clamp(min=1e-9)
        growth = max(1, d_model**2 / USUAL_ENTRIES)
        self.strengths = growth * torch.tensor([OWN_PENALTY, PREVIOUS_PENALTY]) * square_per_token
        ridge = self.strengths.repeat_interleave(d_model).diag()
        self.inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram + ridge)).float()

    def _products_with(
        self, targets: Float[Tensor, "window pos width"]
    ) -> Float[Tensor, "2 d_model width"]:
        """embeddings.T @ targets, for the token and for the one before.

        Most tokens come many times, so their targets are added up before they are multiplied.
        Taking the means off the targets has the effect of taking them off both sides.
        """
        rows = _token_part(targets, self.resting)
        products = []
        for places in self.sides:
            by_token = torch.zeros(len(self.embeddings), rows.shape[1])
            by_token.index_add_(0, places.ravel(), rows)
            products.append(times(self.embeddings.T, by_token))
        return torch.stack(products)

    def maps(
        self, deviations: Float[Tensor, "window pos d_model"]
    ) -> Float[Tensor, "2 d_model d_model"]:
        """The two maps that best predict a layer's input, less its mean."""
        products = self._products_with(deviations[:, 1:])
        diagonals = products.diagonal(dim1=1, dim2=2)
        # The two multiples of the identity that fit best are the prior.
        multiples = torch.linalg.pinv(self.block_traces) @ diagonals.double().sum(-1)
        diagonals += (self.strengths * multiples).float()[:, None]
        maps: Tensor = times(self.inverse, products.flatten(0, 1))
        return maps.view_as(products)
