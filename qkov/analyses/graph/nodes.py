"""Each edge and node of a found graph, tested by running the graph without it."""

from collections.abc import Container, Iterator, Sequence

import torch
from torch import Tensor

from qkov.analyses.graph.parts import TableRow, reading, table_row
from qkov.analyses.graph.places import LAST, Place, at_place
from qkov.analyses.graph.run import GraphBatch
from qkov.analyses.graph.scoring import falls_without
from qkov.analyses.graph.sentence import NodeTests, sentence
from qkov.analyses.graph.wiring import Edge, Graph, Wiring
from qkov.analyses.patching.batch import PatchBatch
from qkov.analyses.patching.batches import Batches
from qkov.analyses.patching.measure import Measurements
from qkov.circuits.components import End, Head, Node
from qkov.circuits.factors import Factors
from qkov.inputs.tasks import Row

LEAST_ATTENTION = 0.05  # on a source, before its row of the OV table is quoted
LARGE_EFFECT = 0.1  # of the gap, from which a part that the graph lacks is named
WORTH_RUNNING = 0.02  # a head's estimate or its direct share, from which its effect may be large


def edge_effects(wiring: Wiring, graph: Graph, batches: Batches[GraphBatch]) -> dict[Edge, float]:
    places = graph.view(-1).nonzero()
    falls = falls_without(wiring, graph, [wiring.graph(place) for place in places], batches)
    return {wiring.edge(int(place)): fall for place, fall in zip(places, falls, strict=True)}


def node_effects(
    wiring: Wiring, graph: Graph, nodes: Sequence[Node], batches: Batches[GraphBatch]
) -> dict[Node, float]:
    def edges_from(node: Node) -> Graph:
        edges = torch.zeros_like(graph)
        edges[:, wiring.senders.index(node)] = True
        return edges

    falls = falls_without(wiring, graph, list(map(edges_from, nodes)), batches)
    return dict(zip(nodes, falls, strict=True))


def left_out_rows(measured: Measurements, in_graph: Container[Node]) -> list[dict[str, object]]:
    """The heads and MLPs with a large effect in the whole model that the graph does without."""
    heads = [
        trial.head
        for trial, estimate in measured.estimated_sites(["output"]).items()
        if max(abs(estimate.effect), abs(measured.direct_shares[trial.head])) >= WORTH_RUNNING
    ]
    nodes: list[Node] = [*heads, *measured.model.arch.mlps()]
    effects = measured.patch_outputs(node for node in nodes if node not in in_graph)
    return [
        {"node": str(node), "effect": effects[node].effect}
        for node in sorted(effects, key=lambda node: -abs(effects[node].effect))
        if abs(effects[node].effect) >= LARGE_EFFECT
    ]


def node_rows(
    measured: Measurements,
    factors: Factors,
    read_on: Sequence[Row],
    stands: dict[Node, Place],
    in_graph: dict[Node, float],
    edges: dict[Edge, float],
) -> Iterator[dict[str, object]]:
    """`in_graph` and `edges` have each one's effect within the graph."""
    example = read_on[0]
    tokens = [factors.vocabulary.labels[token] for token in example.text]

    def change_where_it_stands(batch: PatchBatch, node: Node) -> Tensor:
        is_patched = at_place(batch.rows, batch.positions, stands[node].name)
        return batch.output_change(node) * is_patched[..., None]

    effects = measured.patch_outputs(stands)
    at_position = measured.run("places", {node: node for node in stands}, change_where_it_stands)
    heads = {node: place for node, place in stands.items() if isinstance(node, Head)}
    sources = reading(measured.model, heads, read_on)

    def quoted_row(head: Head) -> TableRow | None:
        """Only a head that writes to the logits acts by its table."""
        if Edge(head, End.LOGITS, "") not in edges or stands[head].name != LAST:
            return None
        is_positive = measured.direct_shares[head] > 0
        rows = (
            table_row(factors, head, example.text[source.position], example, is_positive)
            for source in sources[head]
            if source.mean >= LEAST_ATTENTION
        )
        return next(filter(None, rows), None)

    groups: dict[object, int] = {}
    for node, stand in stands.items():
        source = next(iter(sources[node]), None) if isinstance(node, Head) else None
        row = quoted_row(node) if isinstance(node, Head) else None
        tests = NodeTests(effects[node].effect, in_graph[node], at_position[node].effect)
        part = (stand.position, source.position, tests.helps is False) if source else node
        own_edges = {edge: effect for edge, effect in edges.items() if edge.sender == node}
        yield {
            "node": str(node),
            "effect": effects[node].effect,
            "in_graph_effect": in_graph[node],
            "helps": tests.helps,
            "position": stand.position,
            "position_name": stand.name,
            "position_effect": tests.at_position,
            "source": source.position if source else None,
            "source_name": source.name if source else None,
            "attention": source.mean if source else None,
            "group": groups.setdefault(part, len(groups)),
            **(row._asdict() if row else dict.fromkeys(TableRow._fields)),
            "sentence": sentence(stand, source, own_edges, tests, row, tokens),
        }
