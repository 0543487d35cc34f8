"""Path patching between heads: an earlier head's direct part in one input of a later one.

One backward pass estimates every such edge, and the strongest are then run.
"""

from typing import NamedTuple

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.patching.batch import PatchBatch
from qkov.analyses.patching.measure import Measurements
from qkov.circuits.components import Head
from qkov.engine.decomposition import EVERYWHERE, Decomposition
from qkov.engine.edits import Edit, locate
from qkov.models.run.shapes import HEAD_INPUTS, HeadInput, PerHead
from qkov.store.table import PAIR, long_form


class HeadEdge(NamedTuple):
    kind: str  # the later head's input: Q, K or V
    earlier: Head
    later: Head


def _output_change(batch: PatchBatch, layer: int) -> PerHead:
    """From contrast to text. Times W_O, it is the change in each head's part of the stream."""
    on_text, on_contrast = (
        Decomposition(batch.model, run.recording, EVERYWHERE).head_outputs(layer)
        for run in (batch.text, batch.contrast)
    )
    return on_text - on_contrast


def edge_patch(batch: PatchBatch, edge: HeadEdge) -> Edit:
    model = batch.model
    kind, earlier, later = edge
    site = HEAD_INPUTS[kind]

    def patched(_: Tensor) -> Tensor:
        moved = _output_change(batch, earlier.layer)[:, earlier.head] @ model.weights.W_O[earlier]
        normed = model.norm_input(batch.contrast.recording.stream[later.layer] + moved)
        vectors = model.attention.vectors(site, later.layer, normed, batch.positions)
        return batch.outputs_with(later.layer, {site: vectors})[:, later.head]

    return Edit(locate(model, later), patched)


def _stream_slopes(
    batch: PatchBatch, site: HeadInput, layer: int, slope: PerHead
) -> Float[Tensor, "head row pos d_model"]:
    """Each head's slope, taken back through its own weights and the norm to the stream."""
    model = batch.model
    W = model.weights.by_head(model.weights.reader(site)[layer])
    stream = batch.contrast.recording.stream[layer]
    with torch.enable_grad():
        copy_for_each_head = stream.expand(model.arch.n_heads, *stream.shape).requires_grad_()
        projected = torch.einsum("hrpm,hmd->rhpd", model.norm_input(copy_for_each_head), W)
        vectors = model.attention.bias_and_norm(site, layer, projected)
        vectors = model.attention.encode_positions(site, layer, vectors, batch.positions)
        (stream_slopes,) = torch.autograd.grad(vectors, copy_for_each_head, grad_outputs=slope)
    return stream_slopes


def _edge_gains(batch: PatchBatch) -> Float[Tensor, "kind layer head layer head"]:
    """What the earlier head writes, along the later one's slope. Summed over the rows."""
    arch = batch.model.arch
    written = torch.empty(arch.n_layers, arch.n_heads, batch.positions.numel(), arch.d_model)
    for layer in range(arch.n_layers):
        by_head = _output_change(batch, layer).transpose(0, 1).flatten(1, 2)
        written[layer] = by_head @ batch.model.weights.W_O[layer]

    slopes = batch.contrast.gradients(batch.lead, *HEAD_INPUTS.values())
    gains = torch.zeros(len(HEAD_INPUTS), arch.n_layers, arch.n_heads, arch.n_layers, arch.n_heads)
    for kind, site in enumerate(HEAD_INPUTS.values()):
        for later in range(1, arch.n_layers):
            stream_slopes = _stream_slopes(batch, site, later, slopes[site, later].gradient)
            gains[kind, :later, :, later] = written[:later].flatten(2) @ stream_slopes.flatten(1).T
    return gains


def edge_effects(measured: Measurements, budget: int) -> pd.DataFrame:
    """The rows of patching/edges, of which so many are run."""
    total = sum(
        map(_edge_gains, measured.batches.with_progress("estimates of edges")), torch.zeros(())
    )
    shares = total.double() / len(measured.rows) / measured.gap
    table = pd.DataFrame(long_form("kind", *PAIR, effect=shares)).query("from_layer < to_layer")
    table = table.assign(kind=table["kind"].map(dict(enumerate(HEAD_INPUTS))), exact=False)

    chosen = table["effect"].abs().nlargest(budget).index
    edges = [
        HeadEdge(kind, Head(from_layer, from_head), Head(to_layer, to_head))
        for kind, from_layer, from_head, to_layer, to_head in table.loc[
            chosen, ["kind", *PAIR]
        ].values
    ]
    exact = measured.patched("edges", edges, edge_patch)
    table.loc[chosen, "effect"] = [exact[edge].effect for edge in edges]
    table.loc[chosen, "exact"] = True
    return table
