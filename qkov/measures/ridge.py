"""A ridge regression of a layer's input on several embeddings, each through a map of its own."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.circuits.arrays import times

# The penalties suit maps of about GPT-2's size. Larger ones have more to fit from as much text, and
# their ridge grows with their entries.
USUAL_ENTRIES = 2**19
Maps = Float[Tensor, "map d_model d_model"]


class Ridge:
    """Each map is shrunk toward a multiple of the identity.

    Shrinking toward zero would lose the tokens that the text lacks, which is most of them.
    """

    def __init__(self, gram: Tensor, n_tokens: int, penalties: Sequence[float]) -> None:
        """`gram` is of all the embeddings side by side. A penalty is a number of tokens."""
        d_model = len(gram) // len(penalties)
        blocks = gram.double().view(len(penalties), d_model, len(penalties), d_model)
        self.block_traces = torch.einsum("aibi->ab", blocks)
        square_per_token = (self.block_traces.diagonal() / n_tokens).clamp(min=1e-9)
        growth = max(1, d_model**2 / USUAL_ENTRIES)
        self.strengths = growth * torch.tensor(penalties) * square_per_token
        ridge = self.strengths.repeat_interleave(d_model).diag()
        self.inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram + ridge)).float()

    def maps(self, products: Maps) -> Maps:
        """From each embedding's product with the targets, which this overwrites."""
        diagonals = products.diagonal(dim1=1, dim2=2)
        # The multiples of the identity that fit best are the prior.
        multiples = torch.linalg.pinv(self.block_traces) @ diagonals.double().sum(-1)
        diagonals += (self.strengths * multiples).float()[:, None]
        maps: Tensor = times(self.inverse, products.flatten(0, 1))
        return maps.view_as(products)
