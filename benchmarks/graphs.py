"""`Circuits.graph` and `Graph.score`, beside TransformerLens's edge attribution."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from benchmarks.inputs import MODEL
from benchmarks.lines import Line
from benchmarks.processes import Timed, measure, timed
from benchmarks.tasks import Cells, as_cells, ioi_rows
from qkov.api import Circuits
from qkov.circuits.components import End, Head, Mlp, parse_component
from qkov.inputs.tasks import Row

EDGES = 64
PEER_ROWS = 2  # the peer takes one row at a time, so its time is scaled from so many
SEARCHED = 96  # of the task's rows
SCORED = 48
MOST_SECONDS = 120
GROWTH = 4
FLAT = 1.25  # the most that memory may grow by
Named = tuple[str, str, str]  # an edge's sender, receiver and input


def lines(quick: bool) -> Iterator[Line]:
    rows = ioi_rows()
    cells = as_cells(rows[:1] if quick else rows)
    ranked = measure(with_gradients, cells)
    work = f"All edges, {SEARCHED} rows"
    if quick:
        yield Line(work, "attribution_patch*", ranked, None, "faster", 5, note="no quick size")
        return
    peer = measure(lens_attribution, rows[:PEER_ROWS])
    peer = replace(peer, seconds=peer.seconds * SEARCHED / PEER_ROWS)
    note = "qkov's call also scores a curve, and tests each node; the peer's edges have positions"
    yield Line(work, "attribution_patch*", ranked, peer, "faster", 5, note=note)

    scored = measure(with_search, cells)
    whole, edges, kept = scored.answer
    peer = measure(lens_faithfulness, rows[:PEER_ROWS], edges)
    peer = replace(peer, seconds=peer.seconds * SCORED / PEER_ROWS)
    agrees = torch.allclose(torch.tensor(kept), torch.tensor(peer.answer), atol=1e-3)
    note = f"the whole search took {whole:.0f} s, where {MOST_SECONDS} are allowed"
    yield Line(
        f"One graph, {SCORED} rows", "faithfulness*", scored, peer, "faster", 5, agrees, note
    )

    grown = measure(with_gradients, GROWTH * cells)
    yield Line(
        f"A graph, {GROWTH * len(cells)} rows", f"{len(cells)} rows", grown, ranked, "memory", FLAT
    )


def _loaded(rows: list[Cells]) -> Circuits:
    circuits = Circuits()
    circuits.attention(rows[0][0])
    return circuits


def with_gradients(rows: list[Cells]) -> Timed:
    circuits = _loaded(rows)
    return timed(lambda: len(circuits.graph(rows, steps=0).edges))


def with_search(rows: list[Cells]) -> Timed:
    whole, graph = timed(partial(_loaded(rows).graph, rows))
    seconds, _ = timed(lambda: graph.score(rows[:SCORED], EDGES))
    edges = graph.edges.head(EDGES)[["sender", "receiver", "input"]].values.tolist()
    kept = [float(graph.score([row], EDGES)["kept"]) for row in rows[:PEER_ROWS]]
    return seconds, (whole, edges, kept)


def _peer_arguments(row: Row) -> tuple[torch.Tensor, torch.Tensor, Callable[..., torch.Tensor]]:
    def lead(logits: torch.Tensor) -> torch.Tensor:
        return logits[0, -1, row.answer[0]] - logits[0, -1, row.versus[0]]

    return torch.tensor([row.text]), torch.tensor([row.contrast]), lead


def _bridge(rows: list[Row]) -> Any:
    from benchmarks.bare_lens import load

    bridge = load(str(MODEL)).eval()
    bridge(torch.tensor([rows[0].text]))  # so that its weights are in memory too
    return bridge


def lens_attribution(rows: list[Row]) -> Timed:
    from transformer_lens.tools.analysis import attribution_patching as lens

    bridge = _bridge(rows)
    config = lens.EdgeAttributionConfig(granularity="edge")

    def n_scored(row: Row) -> int:
        return len(lens.attribution_patch(bridge, *_peer_arguments(row), config).edge_scores)

    return timed(lambda: list(map(n_scored, rows)))


def lens_faithfulness(rows: list[Row], edges: list[Named]) -> Timed:
    from transformer_lens.tools.analysis import attribution_patching as lens

    bridge = _bridge(rows)

    def node(name: str, position: int, is_reader: bool, kind: str = "") -> Any:
        match parse_component(name):
            case Head(layer, head):
                site = f"{kind.lower()}_input" if is_reader else "attn_head_out"
                return lens.Node(site, position, layer, head)
            case Mlp(layer):
                return lens.Node("mlp_in" if is_reader else "mlp_out", position, layer)
            case End.LOGITS:
                return lens.Node("logits", position, bridge.cfg.n_layers - 1)
        return lens.Node("embed", position)

    def kept(row: Row) -> float:
        circuit = [
            (node(sender, position, False), node(receiver, position, True, kind))
            for sender, receiver, kind in edges
            for position in range(len(row.text))
        ]
        return float(lens.faithfulness(bridge, *_peer_arguments(row), circuit).recovered)

    return timed(lambda: list(map(kept, rows)))
