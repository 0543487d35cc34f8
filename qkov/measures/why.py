"""Splitting one attention score among the parts that wrote its query, and again for its key."""

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.circuits.components import Head
from qkov.engine.decomposition import PUSH_SITES, Decomposition, at_positions
from qkov.engine.run import ModelRun
from qkov.models.run.hooks import Site
from qkov.models.run.shapes import HeadInput

WHY_SITES: tuple[Site, ...] = (*PUSH_SITES, "query", "key")


def _shares(
    run: ModelRun, site: HeadInput, head: Head, position: int
) -> dict[str, Float[Tensor, " d_head"]]:
    """Each part's share of the head's query or key at a position."""
    model = run.model
    attention = model.attention
    layer = head.layer
    there = Decomposition(
        model, run.recording, at_positions(slice(position, position + 1)), run.edits
    )
    parts = there.parts(layer)

    # The parts stand where positions usually do: [head, part, d_head].
    written = model.without_mean(torch.cat(list(parts.values())))
    vectors = attention.unbiased(site, layer, written).clone()
    biases = attention.biased(site, layer, torch.zeros_like(vectors[:, -1:]))
    vectors[:, -1:] += biases * there.stream_scale(layer)  # which they are added after
    vectors /= there.input_scale(site, layer)
    # Rotation turns every part. A shortformer's positions are added, and count among the biases.
    positioned = slice(None) if model.arch.positions == "rotary" else slice(-1, None)
    at_position = torch.tensor([position])
    vectors[:, positioned] = attention.encode_positions(
        site, layer, vectors[:, positioned], at_position
    )
    return dict(zip(map(str, parts), vectors[head.head], strict=True))


def score_parts(
    run: ModelRun, head: Head, dest: int, source: int, versus: int | None
) -> tuple[float, dict[str, dict[str, float]]]:
    """The score, less that of `versus` and before any cap, and its parts on each side."""
    scale = run.model.arch.layers[head.layer].scale
    query = run.recording.query[head.layer][head.head, dest]
    keys = run.recording.key[head.layer][head.head]
    key = keys[source]
    of_query = _shares(run, "query", head, dest)
    of_key = _shares(run, "key", head, source)
    if versus is not None:
        key = key - keys[versus]
        of_other = _shares(run, "key", head, versus)
        of_key = {part: share - of_other[part] for part, share in of_key.items()}
    sides = {
        "query": {part: scale * float(share @ key) for part, share in of_query.items()},
        "key": {part: scale * float(share @ query) for part, share in of_key.items()},
    }
    return scale * float(query @ key), sides
