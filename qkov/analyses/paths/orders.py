"""Loss by path order, and the share of each head and virtual head in it.

1. Freeze an attention-only model's patterns and norm scales, which makes it linear.
2. Split its final stream by how many heads each path goes through.
3. Add one order at a time to the logits, and share each fall in loss among that order's paths.
"""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import cross_entropy, pad

from qkov.models.run.hooks import Recording
from qkov.models.run.model import Model
from qkov.store.table import PAIR

Stream = Float[Tensor, "pos d_model"]
NODES, NODE_WEIGHTS = np.polynomial.legendre.leggauss(8)

LossRow = dict[str, float]


@dataclass(frozen=True)
class Frozen:
    """The reading weights are centred, so a frozen LayerNorm is a division by its scale."""

    patterns: list[Float[Tensor, "head pos pos"]]
    scales: list[Float[Tensor, "pos 1"]]
    W_V: Float[Tensor, "layer head d_model d_head"]
    W_O: Float[Tensor, "layer head d_head d_model"]

    def write(self, layer: int, stream: Stream) -> Float[Tensor, "head pos d_model"]:
        """What each head of the layer writes, if the stream holds this."""
        values = (stream / self.scales[layer]) @ self.W_V[layer]
        return self.patterns[layer] @ values @ self.W_O[layer]

    def pull_back(self, layer: int, gradient: Stream) -> Float[Tensor, "head pos d_model"]:
        """The transpose of `write`: gradient . write(x)[h] is pull_back(gradient)[h] . x."""
        moved = self.patterns[layer].mT @ (gradient @ self.W_O[layer].mT)
        return moved @ self.W_V[layer].mT / self.scales[layer]

    def by_order(self, direct: list[Stream]) -> list[Stream]:
        """The final stream, split by how many heads each path goes through.

        `direct` is what the stream holds without any head, before each layer and at the end.
        """
        terms = [torch.zeros_like(direct[0]) for _ in direct]
        for layer in range(len(self.patterns)):
            terms[0] = direct[layer]
            for order in range(layer + 1, 0, -1):
                terms[order] = terms[order] + self.write(layer, terms[order - 1]).sum(0)
        return [direct[-1], *terms[1:]]


def mean_descent(
    before: Float[Tensor, "pos vocab"],
    step: Float[Tensor, "pos vocab"],
    targets: Int[Tensor, " pos"],
) -> Float[Tensor, "pos vocab"]:
    """Minus the loss's gradient, averaged along the line from `before` to `before + step`.

    Its product with any part of the step is that part's share of the fall in loss, and the shares
    add up to the whole fall (they are Aumann-Shapley values). One pass serves every head.
    """
    descent = torch.zeros_like(before)
    for node, weight in zip(NODES, NODE_WEIGHTS, strict=True):
        along = (node + 1) / 2  # Gauss-Legendre's nodes run from -1 to 1
        descent.sub_(before.add(step, alpha=along).softmax(-1), alpha=weight / 2)
    descent[torch.arange(len(targets)), targets] += 1
    return descent / len(targets)


class WindowRows(NamedTuple):
    orders: list[LossRow]
    heads: list[LossRow]
    virtual_heads: list[LossRow]


def freeze(model: Model, recording: Recording) -> tuple[Frozen, list[Stream]]:
    """The frozen model, and its stream without head outputs, before each layer and at the end."""
    weights = model.weights
    streams = recording.streams
    direct = [recording.embedding + weights.b_O[:layer].sum(0) for layer in range(len(streams))]
    scales = [model.norm_scale(stream) for stream in streams]
    return Frozen(recording.pattern, scales, weights.W_V, weights.W_O), direct


def _head_rows(written: list[Tensor], from_bos: list[Tensor], descent: Stream) -> list[LossRow]:
    """Order 1: what each head writes when it reads the embedding alone."""
    rows: list[LossRow] = []
    for layer in range(len(written)):
        gains = (written[layer] * descent).sum((1, 2)).tolist()
        bos_gains = (from_bos[layer] * descent).sum((1, 2)).tolist()
        for head, gain in enumerate(gains):
            rows.append({"layer": layer, "head": head, "gain": gain, "bos_gain": bos_gains[head]})
    return rows


def _virtual_head_rows(
    frozen: Frozen, written: list[Tensor], from_bos: list[Tensor], descent: Stream
) -> list[LossRow]:
    """Order 2: what a later head writes when it reads that."""
    rows: list[LossRow] = []
    for later in range(1, len(written)):
        wanted = frozen.pull_back(later, descent).flatten(1).T
        for earlier in range(later):
            gains = (written[earlier].flatten(1) @ wanted).tolist()
            bos_gains = (from_bos[earlier].flatten(1) @ wanted).tolist()
            for writer, reader in product(range(len(gains)), repeat=2):
                pair = dict(zip(PAIR, (earlier, writer, later, reader), strict=True))
                shares = {"gain": gains[writer][reader], "bos_gain": bos_gains[writer][reader]}
                rows.append(pair | shares)
    return rows


def window_rows(model: Model, ids: Tensor, recording: Recording) -> WindowRows:
    """A path passes through BOS if it starts there, since BOS can attend to nothing else."""
    frozen, direct = freeze(model, recording)
    is_bos = torch.arange(len(ids)) < model.arch.first
    bos_alone = [stream * is_bos[:, None] for stream in direct]
    terms = frozen.by_order(direct)
    bos_terms = frozen.by_order(bos_alone)

    W_U = model.weights.W_U
    targets = ids[1:]
    final_scale = frozen.scales[-1]
    model_loss = float(model.losses(recording.final[:-1], targets).mean())

    # Add one order's paths at a time to the logits.
    logits = (terms[0] / final_scale)[:-1] @ W_U + model.weights.b_U
    loss = float(cross_entropy(logits, targets))
    orders = [{"order": 0, "loss": loss, "model_loss": model_loss, "gain": 0, "bos_gain": 0}]
    descents: dict[int, Stream] = {}  # by order: how the stream would best move
    for order in range(1, len(terms)):
        step = (terms[order] / final_scale)[:-1] @ W_U
        descent = mean_descent(logits, step, targets) @ W_U.T
        descents[order] = pad(descent, (0, 0, 0, 1)) / final_scale  # the last has no target
        logits += step
        loss = float(cross_entropy(logits, targets))
        row = {
            "order": order,
            "loss": loss,
            "model_loss": model_loss,
            "gain": orders[-1]["loss"] - loss,
            "bos_gain": float((descents[order] * bos_terms[order]).sum()),
        }
        orders.append(row)

    layers = range(model.arch.n_layers)
    written = [frozen.write(layer, direct[layer]) for layer in layers]
    from_bos = [frozen.write(layer, bos_alone[layer]) for layer in layers]
    heads = _head_rows(written, from_bos, descents[1]) if 1 in descents else []
    pairs = _virtual_head_rows(frozen, written, from_bos, descents[2]) if 2 in descents else []
    return WindowRows(orders, heads, pairs)
