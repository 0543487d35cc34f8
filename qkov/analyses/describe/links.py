"""How much of what a head reads, on real text, comes from each earlier head."""

from collections.abc import Iterator
from typing import Literal, get_args

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.describe.tables import LINKS
from qkov.circuits.arrays import times
from qkov.models.run.attention import each_head
from qkov.models.run.hooks import Trace
from qkov.models.run.model import Model
from qkov.models.run.norms import head_scale
from qkov.models.run.shapes import HEAD_INPUTS, HeadInput, PerHead, Stream
from qkov.store.table import PAIR, Rows, long_form

Vector = Literal["query", "key", "value", "output", "written"]  # the last is after a norm
Covariances = Float[Tensor, "layer head d_head d_head"]


class Moments:
    """Means and covariances of every head's vectors, with the first position left out."""

    def __init__(self, model: Model) -> None:
        arch = model.arch
        self.model = model
        self.count = 0
        shape = (arch.n_layers, arch.n_heads, arch.d_head)
        self.sums = {name: torch.zeros(shape).double() for name in get_args(Vector)}
        self.products = {name: torch.zeros(*shape, arch.d_head).double() for name in self.sums}
        # Norms shrink what a head reads. These are sums of the squares of those factors.
        self.squared_gains = {
            site: torch.zeros(arch.n_layers, arch.n_heads) for site in HEAD_INPUTS.values()
        }

    def add(self, trace: Trace) -> None:
        n_windows, length, _ = trace.final.shape
        self.count += n_windows * (length - 1)
        for layer, output in enumerate(trace.output):
            self._add_gains(layer, trace.stream[layer][:, 1:])
            for site in HEAD_INPUTS.values():
                self._add_vectors(site, layer, trace.at(site)[layer])
            self._add_vectors("output", layer, output)
            if self.model.arch.norm_after:
                written = output / self.model.attention.output_scale(layer, output)
                self._add_vectors("written", layer, written)

    def _add_vectors(self, name: Vector, layer: int, vectors: PerHead) -> None:
        by_head = vectors[:, :, 1:].transpose(0, 1).flatten(1, 2).double()
        self.sums[name][layer] += by_head.sum(1)
        self.products[name][layer].baddbmm_(by_head.mT, by_head)

    def _add_gains(self, layer: int, stream: Stream) -> None:
        model = self.model
        weights = model.weights
        has_norm = model.arch.norm_before
        stream_scale = model.norm_scale(stream) if has_norm else torch.ones_like(stream[..., :1])
        for site, total in self.squared_gains.items():
            scale = stream_scale[:, None]  # the same for every head
            if site != "value" and model.arch.qk_norm != "none":
                by_group = each_head(model.norm_input(stream), weights.reader(site)[layer])
                scale = scale * head_scale(weights, site, layer, weights.by_head(by_group))
            total[layer] += scale.pow(-2).sum((0, 2, 3))

    def mean(self, name: Vector) -> Float[Tensor, "layer head d_head"]:
        return (self.sums[name] / self.count).float()

    def covariance(self, name: Vector) -> Covariances:
        mean = self.sums[name] / self.count
        return (self.products[name] / self.count - mean[..., :, None] * mean[..., None, :]).float()


def _root(covariance: Tensor) -> Tensor:
    """R, such that R @ R.T is the covariance."""
    values, vectors = torch.linalg.eigh(covariance)
    root: Tensor = vectors * values.clamp(min=0).sqrt()[..., None, :]
    return root


def _shares(
    moments: Moments, site: HeadInput, writers: Float[Tensor, "layer heads_by_d_head d_model"]
) -> Float[Tensor, "layer head layer head"]:
    """A change in a query matters as far as the keys vary along it, and the other way round.

    So with both sides scaled by the roots of their covariances, a variance is a squared norm.
    """
    weights = moments.model.weights
    arch = weights.arch
    covariance = moments.covariance(site)
    if site == "value":  # where every direction matters alike
        other_side = torch.eye(arch.d_head).expand_as(covariance)
    else:
        other_side = moments.covariance("key" if site == "query" else "query")
    whole_variance = (covariance * other_side).sum((2, 3))
    mean_squared_gain = moments.squared_gains[site] / moments.count

    shares = torch.zeros(arch.n_layers, arch.n_heads, arch.n_layers, arch.n_heads)
    for later in range(1, arch.n_layers):
        W = weights.by_head(weights.reader(site)[later])
        readers = (_root(other_side[later]).mT @ W.mT).flatten(0, 1)
        for earlier in range(later):
            product = times(writers[earlier], readers.T)
            blocks = product.view(arch.n_heads, arch.d_head, arch.n_heads, arch.d_head)
            variances = blocks.square_().sum(1).sum(-1) * mean_squared_gain[later]
            shares[earlier, :, later] = variances / whole_variance[later]
    return shares


def link_rows(moments: Moments) -> Iterator[Rows]:
    roots = _root(moments.covariance("written" if moments.model.arch.norm_after else "output"))
    writers = (roots.mT @ moments.model.weights.W_O).flatten(1, 2)
    for kind, site in HEAD_INPUTS.items():
        every_pair = pd.DataFrame(long_form(*PAIR, share=_shares(moments, site, writers)))
        yield LINKS.rows(every_pair.query("from_layer < to_layer").assign(kind=kind))
