"""For each task: rank every edge, keep the few that give what the model gives, and say what
each node does."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import pandas as pd

from qkov.analyses.graph.neurons import neuron_rows
from qkov.analyses.graph.nodes import left_out_rows, node_rows, standing
from qkov.analyses.graph.params import GraphParams
from qkov.analyses.graph.run import (
    CURVE_SIZES,
    GraphBatch,
    Plan,
    edge_effects,
    enough_edges,
    node_effects,
    scores,
)
from qkov.analyses.graph.schema import (
    CURVE,
    EDGES,
    LEFT_OUT,
    NEURONS,
    NODES,
    SUMMARY,
    TOKENS,
    VALUES,
)
from qkov.analyses.graph.search import ROWS_IN_A_STEP, rank_edges, split
from qkov.analyses.graph.sentence import with_sentences
from qkov.analyses.graph.values import value_rows
from qkov.analyses.graph.wiring import Edge, Ranking, Wiring
from qkov.analyses.patching.measure import Batches, Measurements, sample
from qkov.circuits.components import Neuron
from qkov.circuits.factors import Factors
from qkov.inputs.tasks import MOST_ROWS, Row, Task, encode_task
from qkov.measures.tasks import performance_in
from qkov.models.run.model import Model
from qkov.runtime.progress import progress
from qkov.store.memo import Memo
from qkov.store.run import records
from qkov.store.table import Rows, Table

TABLES = (SUMMARY, TOKENS, EDGES, CURVE, NODES, LEFT_OUT, NEURONS, VALUES)
# Of the batches that the search comes back to: room for 96 short rows, within a limit.
KEPT_BYTES_PER_WIDTH = 36_000  # for each layer
MOST_KEPT_BYTES = 2**30
LISTED_EDGES = 1024
TRIED_ROWS = 16  # on which the graph is run without each edge, and neurons are patched
READ_ROWS = 32  # on which heads' attention is averaged


class Found(NamedTuple):
    ranking: list[int]  # places in the wiring
    size: int  # of the start of it that is reported
    tables: list[Rows]


def batches_of(
    model: Model, rows: Sequence[Row], kept_bytes: int = 0, most_rows: int = MOST_ROWS
) -> Batches[GraphBatch]:
    return Batches(model.arch, rows, partial(GraphBatch, model), kept_bytes, most_rows)


def _edge_rows(
    wiring: Wiring, ranking: Ranking, effects: dict[Edge, float]
) -> Iterator[dict[str, object]]:
    for rank, edge in enumerate(map(wiring.edge, ranking[:LISTED_EDGES].tolist()), start=1):
        yield {
            "rank": rank,
            "sender": str(edge.sender),
            "receiver": str(edge.receiver),
            "input": edge.input,
            "in_graph": edge in effects,
            "effect": effects.get(edge),
        }


def _token_rows(example: Row, labels: list[str]) -> Iterator[dict[str, object]]:
    for position, (token, other) in enumerate(zip(example.text, example.contrast, strict=True)):
        yield {"position": position, "token": labels[token], "contrast": labels[other]}


def find_graph(
    measured: Measurements, factors: Factors, rows: Sequence[Row], params: GraphParams
) -> Found:
    """A task's graph, as yet without sentences. `measured` has the rows that are patched."""
    model = measured.model
    label = f"graph {measured.name}"
    wiring = Wiring(model.arch)
    used = sample(rows, params.rows)
    example = used[0]

    arch = model.arch
    kept_bytes = min(MOST_KEPT_BYTES, KEPT_BYTES_PER_WIDTH * arch.n_layers * arch.d_model)
    searched, held_out = split(used)
    steps = arch.resolve_auto("graph.steps", params.steps) if held_out else 0
    search_batches = batches_of(model, searched, kept_bytes, ROWS_IN_A_STEP)
    ranking = rank_edges(wiring, search_batches, steps, label)
    size = enough_edges(wiring, ranking, search_batches, params.miss, params.edges)
    plan = Plan(wiring, wiring.graph(ranking[:size]))
    stands = standing(wiring, plan, search_batches, example, label)
    del search_batches

    sizes = sorted({min(edges, len(ranking)) for edges in (*CURVE_SIZES, size)})
    graphs = [wiring.graph(ranking[:edges]) for edges in sizes]
    scored = progress(f"{label}: scores", batches_of(model, held_out or searched), "batch")
    curve = dict(zip(sizes, scores(wiring, graphs, scored), strict=True))

    on_tried = measured.sampled(TRIED_ROWS)
    tried_batches = batches_of(model, on_tried.rows, kept_bytes)
    edges = edge_effects(wiring, plan.graph, tried_batches)
    in_graph = node_effects(wiring, plan.graph, list(stands), tried_batches)

    labels = model.vocabulary.labels
    summary = {
        "searched": len(searched),
        "held_out": len(held_out),
        "patched": len(measured.rows),
        "steps": steps,
        "all_edges": len(ranking),
        "edges": len(edges),
        **curve[size]._asdict(),
        "answer": labels[example.answer[0]],
        "versus": labels[example.versus[0]],
    }
    read_on = sample(used, READ_ROWS)
    neurons = list(neuron_rows(on_tried, stands, params.neurons))
    places = {
        Neuron(row["layer"], row["neuron"]): row["position_name"] for row in neurons if row["exact"]
    }
    by_table: dict[Table, Iterable[dict[str, object]]] = {
        SUMMARY: [summary],
        TOKENS: _token_rows(example, labels),
        EDGES: _edge_rows(wiring, ranking, edges),
        CURVE: ({"edges": count, **score._asdict()} for count, score in curve.items()),
        NODES: node_rows(measured, factors, read_on, stands, in_graph, edges),
        LEFT_OUT: left_out_rows(measured, stands),
        NEURONS: neurons,
        VALUES: value_rows(model, used, places),
    }
    tables = [
        table.rows([{"task": measured.name, **row} for row in table_rows])
        for table, table_rows in by_table.items()
    ]
    return Found(ranking.tolist(), size, tables)


def analyse(
    model: Model,
    factors: Factors,
    tasks: list[Task],
    patching: pd.DataFrame,
    params: GraphParams,
    memo: Memo,
) -> Iterator[Rows]:
    """`patching` is patching/summary, which says whether the model can do each task."""

    def tables_of(name: str, rows: list[Row], n_patched: int) -> list[Rows]:
        measured = Measurements(model, sample(rows, n_patched), name)
        return find_graph(measured, factors, rows, params).tables

    for table in TABLES:
        yield table.rows()  # so that each is written, even if no task adds to it
    solved = {row.task: row for row in records(patching) if performance_in(row).is_solved}
    for task in tasks:
        if task.name in solved:
            rows, _ = encode_task(task, model.vocabulary, model.arch.context)
            inputs = (task.name, rows, int(solved[task.name].patched) or len(rows))
            yield from with_sentences(list(memo.rows(TABLES, inputs, partial(tables_of, *inputs))))
