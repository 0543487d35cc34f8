"""The few heads whose descriptions make ordinary tokens rest.

The MLP that makes a stream long can be set off by small errors in the heads below it. Every later
head then rests on the wrong tokens, and the loss says nothing of the other descriptions.
"""

from functools import partial

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from qkov.circuits.components import Head
from qkov.engine.edits import Edit, Spot, watching
from qkov.engine.run import ModelRun
from qkov.measures.resting import Lengths, is_long
from qkov.measures.surrogate import Surrogate
from qkov.measures.terms import TOP_RUNG
from qkov.models.run.shapes import Pattern, Stream, Windows
from qkov.runtime.progress import progress

MOST_HEADS = 8


def _lengths(surrogate: Surrogate, ids: Windows, real_share: Float[Tensor, "layer head"]) -> Tensor:
    """The stream's lengths after the layers of `real_share`, with partly described patterns."""
    streams: list[Stream] = []

    def mix(layer: int, real: Pattern) -> Pattern:
        long = is_long(streams[layer].detach().norm(dim=-1))
        pattern = surrogate.patterns(layer, ids, long)[TOP_RUNG]
        return pattern.lerp(real, real_share[layer, :, None, None])

    edits = []
    for layer in range(len(real_share)):
        edits += [
            watching(Spot("stream", layer), streams.append),
            Edit(Spot("pattern", layer), partial(mix, layer)),
        ]
    (stream,) = ModelRun(surrogate.model, ids, edits=edits).read([Spot("stream", len(real_share))])
    lengths: Tensor = stream.norm(dim=-1)
    return lengths


def deciding_heads(
    surrogate: Surrogate,
    ids: Windows,
    real_lengths: Lengths,
    wrongly_long: Bool[Tensor, "layer window pos"],
) -> list[Head]:
    """One at a time, the head whose real pattern does most to bring the lengths back.

    That is judged by the gradient, in the layer that most often first reads a wrong length.
    """
    arch = surrogate.model.arch
    first_wrong = wrongly_long.byte().argmax(0)[wrongly_long.any(0)]
    layer = int(first_wrong.bincount().argmax())
    real = real_lengths[layer]
    real_share = torch.zeros(layer, arch.n_heads)
    most_heads = min(MOST_HEADS, real_share.numel())
    heads: list[Head] = []
    for _ in progress("describe: deciding heads", range(most_heads), "head"):
        lengths = _lengths(surrogate, ids, real_share.requires_grad_())
        if not (is_long(lengths, usual=real) & ~is_long(real)).any():
            break
        (slopes,) = torch.autograd.grad((lengths / real).log().square().mean(), real_share)
        real_share = real_share.detach()
        best = int(slopes.masked_fill(real_share > 0, torch.inf).argmin())
        heads.append(Head(*divmod(best, arch.n_heads)))
        real_share[heads[-1]] = 1
    return heads
