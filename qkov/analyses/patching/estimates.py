"""The effect of every site and every edge at once, from one backward pass on the contrast."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.patching.batch import PatchBatch, PatchSite
from qkov.models.run.hooks import Site
from qkov.models.run.shapes import HEAD_INPUTS, HeadInput, PerHead


def lead_slopes(batch: PatchBatch, *sites: Site) -> dict[Site, list[PerHead]]:
    """The lead's gradient at these sites of every layer."""
    with torch.enable_grad():
        embedding = batch.contrast.embedding.detach().requires_grad_()
        trace = batch.trace_from(embedding, *sites)
        values = [value for site in sites for value in trace.at(site)]
        slopes = iter(torch.autograd.grad(batch.lead(trace.final).sum(), values))
    return {site: [next(slopes) for _ in trace.at(site)] for site in sites}


def site_gains(
    batch: PatchBatch, sites: Sequence[PatchSite]
) -> Float[Tensor, "site layer head row"]:
    """A head's own softmax is computed again, since it is far from linear. What follows is not."""
    output_slopes = lead_slopes(batch, "output")["output"]

    def by_layer(site: PatchSite) -> Float[Tensor, "layer head row"]:
        gains = [
            (batch.site_change(layer, site) * slope).sum((2, 3)).T
            for layer, slope in enumerate(output_slopes)
        ]
        return torch.stack(gains)

    return torch.stack([by_layer(site) for site in sites])


def _stream_slopes(
    batch: PatchBatch, site: HeadInput, layer: int, slope: PerHead
) -> Float[Tensor, "head row pos d_model"]:
    """Each head's slope, taken back through its own weights and the norm to the stream."""
    model = batch.model
    W = model.weights.by_head(model.weights.reader(site)[layer])
    stream = batch.contrast.stream[layer]
    with torch.enable_grad():
        copy_for_each_head = stream.expand(model.arch.n_heads, *stream.shape).requires_grad_()
        projected = torch.einsum("hrpm,hmd->rhpd", model.norm_input(copy_for_each_head), W)
        vectors = model.attention.bias_and_norm(site, layer, projected)
        vectors = model.attention.encode_positions(site, layer, vectors, batch.positions)
        (stream_slopes,) = torch.autograd.grad(vectors, copy_for_each_head, grad_outputs=slope)
    return stream_slopes


def edge_gains(batch: PatchBatch) -> Float[Tensor, "kind layer head layer head"]:
    """What the earlier head writes, along the later one's slope. Summed over the rows."""
    arch = batch.model.arch
    written = torch.empty(arch.n_layers, arch.n_heads, batch.positions.numel(), arch.d_model)
    for layer in range(arch.n_layers):
        by_head = batch.written_change(layer).transpose(0, 1).flatten(1, 2)
        written[layer] = by_head @ batch.model.weights.W_O[layer]

    slopes = lead_slopes(batch, *HEAD_INPUTS.values())
    gains = torch.zeros(len(HEAD_INPUTS), arch.n_layers, arch.n_heads, arch.n_layers, arch.n_heads)
    for kind, site in enumerate(HEAD_INPUTS.values()):
        for later in range(1, arch.n_layers):
            stream_slopes = _stream_slopes(batch, site, later, slopes[site][later])
            gains[kind, :later, :, later] = written[:later].flatten(2) @ stream_slopes.flatten(1).T
    return gains
