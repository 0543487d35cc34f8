"""How much of what a head reads, on real text, comes from each earlier head."""

from collections.abc import Iterator

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.describe.tables import LINKS
from qkov.circuits.arrays import times
from qkov.models.run.attention import each_head
from qkov.models.run.model import Model, Trace
from qkov.models.run.norms import head_scale
from qkov.store.table import PAIR, Rows, long_form

INPUTS = ("query", "key", "value")
Covariances = Float[Tensor, "layer head d_head d_head"]


class Moments:
    """Means and covariances of every head's vectors, with the first position left out."""

    def __init__(self, model: Model) -> None:
        arch, self.model, self.count = model.arch, model, 0
        shape, sites = (
            (arch.n_layers, arch.n_heads, arch.d_head),
            (*INPUTS, "output", "written"),  # the last is the output after any norm
        )
        self.sums = {site: torch.zeros(shape, dtype=torch.float64) for site in sites}
        self.products = {site: torch.zeros(*shape, arch.d_head).double() for site in sites}
        # Of what norms divide by between a head's input and its queries, keys and values.
        self.inverse_squares = {site: torch.zeros(shape[:2]) for site in INPUTS}

    def add(self, trace: Trace) -> None:
        model = self.model
        self.count += trace["stream"][0][:, 1:, 0].numel()
        for layer, stream in enumerate(trace["stream"][:-1]):
            for site, total in self.inverse_squares.items():
                total[layer] += self._scales(site, layer, stream[:, 1:]).pow(-2).sum((0, 2, 3))
            found = {site: trace[site][layer] for site in (*INPUTS, "output")}
            found["written"] = found["output"] / model.write_scale(layer, found["output"])
            for site, value in found.items():
                vectors = value[:, :, 1:].transpose(0, 1).flatten(1, 2).double()
                self.sums[site][layer] += vectors.sum(1)
                self.products[site][layer] += vectors.mT @ vectors

    def _scales(self, site: str, layer: int, x: Tensor) -> Float[Tensor, "batch heads pos 1"]:
        model, w = self.model, self.model.weights
        scales = (model.norm_scale(x) if w.arch.norm_before else torch.ones_like(x[..., :1]))[
            :, None
        ]
        if site == "value" or w.arch.qk_norm == "none":
            return scales
        unnormed = w.by_head(each_head(model.read(x), w.reader(site)[layer]))
        return scales * head_scale(w, site, layer, unnormed)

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
    query, key, value, written = map(moments.covariance, (*INPUTS, "written"))
    writers = (_root(written).mT @ w.W_O).flatten(1, 2)
    of_scores, of_values = (query * key).sum((2, 3)), value.diagonal(0, 2, 3).sum(-1)
    sides = {
        "Q": ("query", key, of_scores),
        "K": ("key", query, of_scores),
        "V": ("value", None, of_values),
    }
    for kind, (site, other_side, whole) in sides.items():
        shares = torch.zeros(arch.n_layers, arch.n_heads, arch.n_layers, arch.n_heads)
        for later in range(1, arch.n_layers):
            reader = w.by_head(w.reader(site)[later]).mT
            reader = reader if other_side is None else _root(other_side[later]).mT @ reader
            scale = moments.inverse_squares[site][later] / moments.count / whole[later]
            for earlier in range(later):
                product = times(writers[earlier], reader.flatten(0, 1).T)
                blocks = product.square_().view(2 * (arch.n_heads, arch.d_head))
                shares[earlier, :, later] = blocks.sum(1).sum(-1) * scale
        pairs = pd.DataFrame(long_form(*PAIR, share=shares)).query("from_layer < to_layer")
        yield LINKS.rows(pairs.assign(kind=kind))
