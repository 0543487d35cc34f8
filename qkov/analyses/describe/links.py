"""How much of what a head reads, on real text, comes from each earlier head."""

from collections.abc import Iterator

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.describe.tables import LINKS
from qkov.core.table import PAIR, Rows, long_form
from qkov.models.run.model import Model, Trace

Covariances = Float[Tensor, "layer head d_head d_head"]


class Moments:
    """Means and covariances of every head's vectors, with the first position left out."""

    def __init__(self, model: Model) -> None:
        arch, self.model, self.count = model.arch, model, 0
        shape, sites = (
            (arch.n_layers, arch.n_heads, arch.d_head),
            ("query", "key", "value", "output"),
        )
        self.sums = {site: torch.zeros(shape, dtype=torch.float64) for site in sites}
        self.products = {site: torch.zeros(*shape, arch.d_head).double() for site in sites}
        self.inverse_squares = torch.zeros(arch.n_layers)  # of what each layer's norm divides by

    def add(self, trace: Trace) -> None:
        self.count += trace["stream"][0][:, 1:, 0].numel()
        for layer, stream in enumerate(trace["stream"][:-1]):
            self.inverse_squares[layer] += self.model.norm_scale(stream[:, 1:]).pow(-2).sum()
            for site in self.sums:
                vectors = trace[site][layer][:, :, 1:].transpose(0, 1).flatten(1, 2).double()
                self.sums[site][layer] += vectors.sum(1)
                self.products[site][layer] += vectors.mT @ vectors

    def mean(self, site: str) -> Float[Tensor, "layer head d_head"]:
        return (self.sums[site] / self.count).float()

    def covariance(self, site: str) -> Covariances:
        mean = self.sums[site] / self.count
        return (self.products[site] / self.count - mean[..., :, None] * mean[..., None, :]).float()


def _root(covariance: Tensor) -> Tensor:
    """R, such that R @ R.T is the covariance."""
    values, vectors = torch.linalg.eigh(covariance)
    return torch.as_tensor(vectors * values.clamp(min=0).sqrt()[..., None, :])


def link_rows(moments: Moments) -> Iterator[Rows]:
    """A change in a query matters as far as the keys vary along it, and the other way round.

    So with both sides scaled by the roots of their covariances, a variance is a squared norm.
    """
    w, arch = moments.model.weights, moments.model.arch
    query, key, value, output = map(moments.covariance, moments.sums)
    writers = (_root(output).mT @ w.W_O).flatten(1, 2)
    of_scores, of_values = (query * key).sum((2, 3)), value.diagonal(0, 2, 3).sum(-1)
    sides = {
        "Q": (w.W_Q, key, of_scores),
        "K": (w.W_K, query, of_scores),
        "V": (w.W_V, None, of_values),
    }
    for kind, (W, other_side, whole) in sides.items():
        shares = torch.zeros(arch.n_layers, arch.n_heads, arch.n_layers, arch.n_heads)
        for later in range(1, arch.n_layers):
            reader = W[later] if other_side is None else W[later] @ _root(other_side[later])
            reader = reader.transpose(0, 1).flatten(1)
            scale = moments.inverse_squares[later] / moments.count / whole[later]
            for earlier in range(later):
                blocks = (writers[earlier] @ reader).view(2 * (arch.n_heads, arch.d_head))
                shares[earlier, :, later] = blocks.square().sum((1, 3)) * scale
        pairs = pd.DataFrame(long_form(*PAIR, share=shares)).query("from_layer < to_layer")
        yield LINKS.rows(pairs.assign(kind=kind))
