"""What a graph's figure shows: its nodes gathered into boxes, and its edges into links."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from qkov.report.figures.style import label
from qkov.report.ordering import strongest_first
from qkov.store.run import records

EMBEDDING = "embedding"
LOGITS = "logits"
LEAST_EFFECT = 0.02  # of a link that is drawn
LEAST_STRENGTH = 0.05  # of a box
MOST_BOXES = 14
MOST_LINKS = 26  # apart from those that a box needs, to be joined at all
CAPTION_LETTERS = 70
AFTER_HEADS = 0.5  # where an MLP comes within its layer


@dataclass(frozen=True)
class Box:
    """Heads with the same part, a run of MLPs, the embedding or the logits."""

    kind: str  # "heads", "mlps", EMBEDDING or LOGITS
    names: tuple[str, ...]
    position: int
    depth: float  # its nodes' mean layer, weighted by their effects
    effects: tuple[float, ...] = ()  # at its position alone
    opposes: bool = False
    source: int | None = None
    reads: str = ""


class Link(NamedTuple):
    """The edges from one box into one input of another."""

    sender: Box
    receiver: Box
    input: str
    effect: float  # the sum of their sizes
    edges: int


def mlp_layer(name: str) -> int | None:
    """An MLP's, or its neuron's."""
    return int(name.removeprefix("MLP").partition("N")[0]) if name.startswith("MLP") else None


def depth_of(name: str) -> float:
    layer = mlp_layer(name)
    return int(name[1 : name.index("H")]) if layer is None else layer + AFTER_HEADS


def attention_range(group: pd.DataFrame) -> str:
    """As in "63-81%", or "63%" where the heads agree."""
    least = f"{100 * group['attention'].min():.0f}"
    most = f"{100 * group['attention'].max():.0f}"
    return f"{most}%" if least == most else f"{least}\N{EN DASH}{most}%"


def strengths(nodes: pd.DataFrame) -> "pd.Series[float]":
    """In the model or in the graph, whichever is larger."""
    return nodes[["effect", "in_graph_effect"]].abs().max(axis=1)


def _box(nodes: pd.DataFrame) -> Box:
    first = records(nodes)[0]
    weights = strengths(nodes) + np.finfo(float).eps
    has_source = pd.notna(first.source)
    source_name = label(first.source_name, CAPTION_LETTERS, spaces=False) if has_source else ""
    return Box(
        kind="heads" if mlp_layer(first.node) is None else "mlps",
        names=tuple(nodes["node"]),
        position=int(first.position),
        depth=float(np.average(nodes["node"].map(depth_of), weights=weights)),
        effects=tuple(nodes["position_effect"]),
        opposes=bool(nodes["helps"].eq(False).all()),
        source=int(first.source) if has_source else None,
        reads=f"reads {source_name} ({attention_range(nodes)})" if has_source else "",
    )


def strongest_groups(nodes: pd.DataFrame) -> list[pd.DataFrame]:
    """The nodes of each group that is not negligible, from the strongest group down."""
    sizes = strengths(nodes).groupby(nodes["group"]).sum()
    ranked = sizes[sizes >= LEAST_STRENGTH].sort_values(ascending=False, kind="stable")
    return [nodes[nodes["group"] == group] for group in ranked.index]


def _with_mlps_joined(groups: list[pd.DataFrame]) -> list[Box]:
    """From the bottom up. MLPs share a box if nothing else on their token comes between them."""
    boxes: list[Box] = []
    nodes_in: dict[Box, pd.DataFrame] = {}
    for group in sorted(groups, key=lambda nodes: _box(nodes).depth):
        box = _box(group)
        on_token = [lower for lower in boxes if lower.position == box.position]
        below = on_token[-1] if on_token else None
        if below and below.kind == box.kind == "mlps" and below.opposes == box.opposes:
            boxes.remove(below)
            group = pd.concat([nodes_in[below], group])
            box = _box(group)
        boxes.append(box)
        nodes_in[box] = group
    return sorted(boxes, key=lambda box: box.depth)


def changed_positions(tokens: pd.DataFrame) -> list[int]:
    return tokens.loc[tokens["token"] != tokens["contrast"], "position"].tolist()


def boxes_of(tokens: pd.DataFrame, nodes: pd.DataFrame) -> list[Box]:
    """From the embedding up to the logits."""
    groups = strongest_groups(nodes)
    while len(inner := _with_mlps_joined(groups)) > MOST_BOXES:
        groups.pop()
    last = int(tokens["position"].max())
    first_changed = min(changed_positions(tokens), default=last)
    embedding = Box(EMBEDDING, (EMBEDDING,), first_changed, depth=-np.inf)
    logits = Box(LOGITS, (LOGITS,), last, depth=np.inf)
    return [embedding, *inner, logits]


def links_of(boxes: list[Box], edges: pd.DataFrame) -> list[Link]:
    """The strongest first. Each box keeps its strongest link in and out, however weak."""
    number_of = {name: number for number, box in enumerate(boxes) for name in box.names}
    edges = edges[edges["in_graph"]]
    between = pd.DataFrame(
        {
            "sender": edges["sender"].map(number_of),
            "receiver": edges["receiver"].map(number_of),
            "input": edges["input"].fillna(""),
            "effect": edges["effect"].abs(),
        }
    ).dropna()
    between = between[between["sender"] != between["receiver"]]
    grouped = between.groupby(["sender", "receiver", "input"], as_index=False)
    links = strongest_first(
        grouped.agg(effect=("effect", "sum"), edges=("effect", "size")), "effect"
    )
    is_strong = (links["effect"] >= LEAST_EFFECT) & (np.arange(len(links)) < MOST_LINKS)
    is_needed = ~links["sender"].duplicated() | ~links["receiver"].duplicated()
    return [
        Link(boxes[int(row.sender)], boxes[int(row.receiver)], row.input, row.effect, row.edges)
        for row in records(links[is_strong | is_needed])
    ]
