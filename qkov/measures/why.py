"""Splitting one attention score among the parts that wrote its query, and those that wrote its key.

With the norms' scales taken from the run, a query or a key is linear in what each part writes.
"""

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.circuits.components import End, Head
from qkov.models.run.attention import each_head
from qkov.models.run.hooks import Site, Trace
from qkov.models.run.model import Model
from qkov.models.run.norms import centre, head_scale
from qkov.models.run.shapes import HeadInput

WHY_SITES: tuple[Site, ...] = ("stream", "query", "key", "pattern", "output", "mlp")
BIASES = "biases"


def _writes(model: Model, trace: Trace, layer: int, position: int) -> dict[str, Tensor]:
    """They sum to the stream that enters this layer. The biases come last."""
    weights = model.weights
    writes = {str(End.EMBEDDING): trace.stream[0][position]}
    biases = torch.zeros(model.arch.d_model)
    for earlier, outputs in enumerate(trace.output[:layer]):
        scale = model.attention.output_scale(earlier, outputs)[0, position]
        written = torch.einsum("hd,hdm->hm", outputs[:, position], weights.W_O[earlier]) / scale
        writes |= {str(Head(earlier, head)): vector for head, vector in enumerate(written)}
        biases += weights.b_O[earlier] / scale
    for mlp, output in zip(model.arch.mlps(), trace.mlp, strict=True):
        if mlp.layer < layer:
            writes[str(mlp)] = output[position]
    return writes | {BIASES: biases}


def _shares(
    model: Model, trace: Trace, site: HeadInput, head: Head, position: int
) -> dict[str, Float[Tensor, " d_head"]]:
    """Each part's share of the head's query or key at a position."""
    arch = model.arch
    weights = model.weights
    attention = model.attention
    layer = head.layer
    writes = _writes(model, trace, layer, position)
    normed = torch.stack(list(writes.values()))
    if arch.norm_before:
        normed = centre(normed) if arch.norm == "layer" else normed
        normed = normed / model.norm_scale(trace.stream[layer][position])

    # The parts stand where positions usually do: [head, part, d_head].
    vectors = weights.by_head(each_head(normed, weights.reader(site)[layer])).clone()
    vectors[:, -1:] = attention.biased(site, layer, vectors[:, -1:])
    if arch.qk_norm != "none":
        vectors /= head_scale(weights, site, layer, vectors.sum(1, keepdim=True))
    at_position = torch.tensor([position])
    if arch.positions == "rotary":
        vectors = attention.encode_positions(site, layer, vectors, at_position)
    else:  # a shortformer's positions count among the biases
        vectors[:, -1:] = attention.encode_positions(site, layer, vectors[:, -1:], at_position)
    return dict(zip(writes, vectors[head.head], strict=True))


def score_parts(
    model: Model, trace: Trace, head: Head, dest: int, source: int, versus: int | None
) -> tuple[float, dict[str, dict[str, float]]]:
    """The score, less that of `versus` and before any cap, and its parts on each side."""
    scale = model.arch.layers[head.layer].scale
    query = trace.query[head.layer][head.head, dest]
    keys = trace.key[head.layer][head.head]
    key = keys[source]
    of_query = _shares(model, trace, "query", head, dest)
    of_key = _shares(model, trace, "key", head, source)
    if versus is not None:
        key = key - keys[versus]
        of_other = _shares(model, trace, "key", head, versus)
        of_key = {part: share - of_other[part] for part, share in of_key.items()}
    sides = {
        "query": {part: scale * float(share @ key) for part, share in of_query.items()},
        "key": {part: scale * float(share @ query) for part, share in of_key.items()},
    }
    return scale * float(query @ key), sides
