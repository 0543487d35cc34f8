"""How each task's graph changed."""

from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd

from qkov.circuits.components import Neuron
from qkov.commands.comparing.snapshot import Snapshot
from qkov.measures.tasks import explains_task
from qkov.store.run import records

GRAPH_TABLES = ("graph/summary", "graph/edges", "graph/curve", "graph/nodes", "graph/neurons")
LEAST_MOVE = 0.005  # of `kept` or `miss`, which are shown to two places


class Part(NamedTuple):
    """What a node does in a task. Places go by their names, which hold for any row."""

    stands_on: str
    reads: str  # empty for an MLP
    helps: bool | None  # None if its two tests differ in sign


class Node(NamedTuple):
    part: Part
    effect: float  # the fall in `kept` without it


@dataclass(frozen=True)
class TaskGraph:
    size: int  # in edges
    kept: float
    miss: float
    is_held_out: bool  # whether the scores are from rows that the search never saw
    edges: set[tuple[str, str, str]]  # sender, receiver, input
    nodes: dict[str, Node]
    neurons: list[Neuron]
    curve: pd.DataFrame  # edges, kept, miss


class NodeChange(NamedTuple):
    name: str
    a: Node | None  # None if only the other graph has it
    b: Node | None

    @property
    def weight(self) -> float:
        return max(abs(node.effect) for node in (self.a, self.b) if node)


@dataclass(frozen=True)
class GraphChange:
    task: str
    a: TaskGraph | None  # None if only the other run has a graph for the task
    b: TaskGraph | None
    # The rest is known only if both have one, and their heads correspond.
    common_edges: int | None = None
    nodes: list[NodeChange] = field(default_factory=list)  # those that matter most come first
    neurons_gained: list[str] = field(default_factory=list)  # in the MLPs that both graphs have
    neurons_lost: list[str] = field(default_factory=list)

    @property
    def gained(self) -> list[str]:
        return [node.name for node in self.nodes if node.a is None]

    @property
    def lost(self) -> list[str]:
        return [node.name for node in self.nodes if node.b is None]

    @property
    def common_share(self) -> float | None:
        """The share of the edges in either graph that are in both."""
        if self.a is None or self.b is None or self.common_edges is None:
            return None
        in_either = len(self.a.edges | self.b.edges)
        return self.common_edges / in_either if in_either else 1.0

    @property
    def changed(self) -> bool:
        if self.a is None or self.b is None or self.common_share != 1:
            return True
        move = max(abs(self.b.kept - self.a.kept), abs(self.b.miss - self.a.miss))
        return move >= LEAST_MOVE or bool(self.nodes or self.neurons_gained or self.neurons_lost)


def _nodes(nodes: pd.DataFrame) -> dict[str, Node]:
    named = nodes.fillna({"position_name": "", "source_name": ""})
    return {
        row.node: Node(Part(row.position_name, row.source_name, row.helps), row.in_graph_effect)
        for row in records(named)
    }


def read_graphs(run: Snapshot) -> dict[str, TaskGraph]:
    """A run's graphs by task. One that misses by too much to explain its task counts as none."""
    summary, edges, curve, nodes, neurons = map(run.table, GRAPH_TABLES)
    edges = edges[edges["in_graph"]].fillna({"input": ""})
    graphs = {}
    for row in records(summary[summary["miss"].map(explains_task).astype(bool)]):
        own_edges = records(edges[edges["task"] == row.task])
        own_neurons = records(neurons[neurons["task"] == row.task])
        graphs[row.task] = TaskGraph(
            size=row.edges,
            kept=row.kept,
            miss=row.miss,
            is_held_out=row.held_out > 0,
            edges={(edge.sender, edge.receiver, edge.input) for edge in own_edges},
            nodes=_nodes(nodes[nodes["task"] == row.task]),
            neurons=[Neuron(own.layer, own.neuron) for own in own_neurons],
            curve=curve.loc[curve["task"] == row.task, ["edges", "kept", "miss"]],
        )
    return graphs


def _node_changes(a: TaskGraph, b: TaskGraph) -> list[NodeChange]:
    changes = []
    for name in a.nodes | b.nodes:
        old = a.nodes.get(name)
        new = b.nodes.get(name)
        if old is None or new is None or old.part != new.part:
            changes.append(NodeChange(name, old, new))
    return sorted(changes, key=lambda change: change.weight, reverse=True)


def _own_neurons(graph: TaskGraph, other: TaskGraph) -> list[str]:
    """The neurons that the other graph does not list, though it lists some of the same MLP."""
    layers = {neuron.layer for neuron in other.neurons}
    own = (neuron for neuron in graph.neurons if neuron not in other.neurons)
    return [str(neuron) for neuron in own if neuron.layer in layers]


def _change(task: str, a: TaskGraph | None, b: TaskGraph | None, correspond: bool) -> GraphChange:
    if a is None or b is None or not correspond:
        return GraphChange(task, a, b)
    return GraphChange(
        task,
        a,
        b,
        common_edges=len(a.edges & b.edges),
        nodes=_node_changes(a, b),
        neurons_gained=_own_neurons(b, a),
        neurons_lost=_own_neurons(a, b),
    )


def compare_graphs(
    a: dict[str, TaskGraph], b: dict[str, TaskGraph], correspond: bool
) -> list[GraphChange]:
    """Unless the heads correspond, only sizes and scores can be compared."""
    return [_change(task, a.get(task), b.get(task), correspond) for task in a | b]


def curves(graphs: dict[str, TaskGraph]) -> pd.DataFrame:
    """One task's faithfulness curves by run, with the point of each reported graph."""
    parts = []
    for run, graph in graphs.items():
        point = pd.DataFrame({"edges": [graph.size], "kept": graph.kept, "miss": graph.miss})
        parts += [graph.curve.assign(run=run, reported=False), point.assign(run=run, reported=True)]
    return pd.concat(parts, ignore_index=True)
