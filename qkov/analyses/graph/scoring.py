"""How near a graph comes to the whole model, and which start of a ranking is near enough."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import torch

from qkov.analyses.graph.run import GraphBatch, GraphRun, Plan
from qkov.analyses.graph.wiring import Edge, Graph, Ranking, Wiring
from qkov.circuits.components import Node
from qkov.engine.metrics import Scores
from qkov.runtime.threads import one_to_a_core

CURVE_SIZES = (0, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024)
TRIED_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 20, 24, 32, 40, 48, 56, 64, 72, 80, 96, 112, 128, 160, 192)
SIZES_TOGETHER = 8  # in one pass, since batches that are not kept are made again for each


class Faithfulness(NamedTuple):
    kept: float
    miss: float


def _leads(batch: GraphBatch, plan: Plan) -> Scores:
    return GraphRun(batch, plan, plan.graph.float()).leads


def scores(
    wiring: Wiring, graphs: Sequence[Graph], batches: Iterable[GraphBatch]
) -> list[Faithfulness]:
    """All in one pass over the batches, which need not be kept."""
    plans = [Plan(wiring, graph) for graph in graphs]
    gap = torch.zeros(())
    gains = torch.zeros(len(plans))
    distances = torch.zeros(len(plans))
    for batch in batches:
        gap += (batch.text_leads - batch.contrast_leads).sum()
        leads = torch.stack(one_to_a_core(partial(_leads, batch), plans))
        gains += (leads - batch.contrast_leads).sum(1)
        distances += (leads - batch.text_leads).abs().sum(1)
    return list(map(Faithfulness, (gains / gap).tolist(), (distances / gap.abs()).tolist()))


def enough_edges(
    wiring: Wiring, ranking: Ranking, batches: Iterable[GraphBatch], miss: float, most: int
) -> int:
    """The shortest start of the ranking that misses by no more than this, or else the nearest."""
    most = min(most, len(ranking))
    misses = {}
    sizes = [*(size for size in TRIED_SIZES if size < most), most]
    for start in range(0, len(sizes), SIZES_TOGETHER):
        together = sizes[start : start + SIZES_TOGETHER]
        found = scores(wiring, [wiring.graph(ranking[:size]) for size in together], batches)
        for size, score in zip(together, found, strict=True):
            if score.miss <= miss:
                return size
            misses[size] = score.miss
    return min(misses, key=misses.__getitem__)


def falls_without(
    wiring: Wiring, graph: Graph, parts: Sequence[Graph], batches: Iterable[GraphBatch]
) -> list[float]:
    """How far `kept` falls when the graph is run without each of these sets of edges in turn."""
    plan = Plan(wiring, graph)
    gap = torch.zeros(())
    falls = torch.zeros(len(parts))
    for batch in batches:
        gap += (batch.text_leads - batch.contrast_leads).sum()
        run = GraphRun(batch, plan, plan.graph.float())
        for place, leads in enumerate(one_to_a_core(run.leads_without, parts)):
            falls[place] += (run.leads - leads).sum()
    shares: list[float] = (falls / gap).tolist()
    return shares


def edge_effects(wiring: Wiring, graph: Graph, batches: Iterable[GraphBatch]) -> dict[Edge, float]:
    places = graph.view(-1).nonzero()
    falls = falls_without(wiring, graph, [wiring.graph(place) for place in places], batches)
    return {wiring.edge(int(place)): fall for place, fall in zip(places, falls, strict=True)}


def node_effects(
    wiring: Wiring, graph: Graph, nodes: Sequence[Node], batches: Iterable[GraphBatch]
) -> dict[Node, float]:
    columns = torch.arange(len(wiring.senders))
    edges_from = [graph & (columns == wiring.senders.index(node)) for node in nodes]
    return dict(zip(nodes, falls_without(wiring, graph, edges_from, batches), strict=True))
