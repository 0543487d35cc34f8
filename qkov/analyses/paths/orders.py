"""Loss by path order, and the share of each head and virtual head in it."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from qkov.analyses.paths.frozen import Frozen, mean_descent
from qkov.analyses.paths.tables import HEADS, ORDERS, VIRTUAL_HEADS
from qkov.circuits.components import Head
from qkov.models.run.model import Model, Trace
from qkov.store.table import Table

RowsByTable = dict[Table, list[dict[str, Any]]]


def freeze(model: Model, trace: Trace) -> tuple[Frozen, list[Tensor]]:
    """The frozen model, and its stream without head outputs, before each layer and at the end."""
    weights, stream = model.weights, trace["stream"]
    direct = [stream[0] + weights.b_O[:layer].sum(0) for layer in range(len(stream))]
    scales = [model.norm_scale(x) for x in stream]
    return Frozen(trace["pattern"], scales, weights.W_V, weights.W_O), direct


def _head_rows(
    frozen: Frozen, direct: list[Tensor], descents: list[Tensor], bos: int
) -> RowsByTable:
    """A path passes through BOS if it starts there, since BOS can attend to nothing else."""
    rows: RowsByTable = {HEADS: [], VIRTUAL_HEADS: []}
    layers = range(len(frozen.patterns))
    written = [frozen.write(layer, direct[layer]) for layer in layers]
    from_bos = [frozen.write(layer, _only_bos(direct[layer], bos)) for layer in layers]
    for layer in layers:
        gains = [(terms[layer] * descents[0]).sum((1, 2)).tolist() for terms in (written, from_bos)]
        for head, (gain, bos_gain) in enumerate(zip(*gains, strict=True)):
            rows[HEADS].append(Head(layer, head)._asdict() | {"gain": gain, "bos_gain": bos_gain})
        if not layer:
            continue
        wanted = frozen.pull_back(layer, descents[1]).flatten(1).T
        for earlier in range(layer):
            total, part = (terms[earlier].flatten(1) @ wanted for terms in (written, from_bos))
            rows[VIRTUAL_HEADS] += [
                {"from_layer": earlier, "from_head": a, "to_layer": layer, "to_head": b}
                | {"gain": float(total[a, b]), "bos_gain": float(part[a, b])}
                for a in range(len(total))
                for b in range(len(total))
            ]
    return rows


def _only_bos(x: Tensor, bos: int) -> Tensor:
    return x * (torch.arange(len(x)) < bos)[:, None]


def window_rows(model: Model, ids: Tensor, trace: Trace) -> RowsByTable:
    frozen, direct = freeze(model, trace)
    weights, bos, targets, scale = model.weights, model.arch.first, ids[1:], frozen.scales[-1]
    terms, from_bos = frozen.by_order(direct), frozen.by_order([_only_bos(x, bos) for x in direct])
    model_loss = float(model.losses(trace["stream"][-1][:-1], targets).mean())
    scores = (terms[0] / scale)[:-1] @ weights.W_U + weights.b_U
    orders = [
        {"order": 0, "loss": float(cross_entropy(scores, targets)), "gain": 0.0, "bos_gain": 0.0}
    ]
    descents = []
    for order in range(1, len(terms)):
        step = (terms[order] / scale)[:-1] @ weights.W_U
        descent = mean_descent(scores, step, targets) @ weights.W_U.T
        descents.append(torch.cat([descent, torch.zeros_like(descent[:1])]) / scale)
        scores += step
        loss = float(cross_entropy(scores, targets))
        gain, bos_gain = orders[-1]["loss"] - loss, float((descents[-1] * from_bos[order]).sum())
        orders.append({"order": order, "loss": loss, "gain": gain, "bos_gain": bos_gain})
    with_model = [row | {"model_loss": model_loss} for row in orders]
    return {ORDERS: with_model, **_head_rows(frozen, direct, descents, bos)}
