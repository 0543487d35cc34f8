"""Each task: what is said of its graph beside the figure, and the effects that patching gives."""

from typing import Any, NamedTuple, Protocol

import pandas as pd

from qkov.measures.tasks import explains_task, performance_in
from qkov.report.figures.curves import graph_curves
from qkov.report.figures.graph import task_graph
from qkov.report.figures.graph.parts import Box, attention_range, boxes_of, mlp_layer, strengths
from qkov.report.figures.heads import effect_maps
from qkov.report.gallery import Gallery, slug
from qkov.report.markdown import Values
from qkov.report.ordering import strongest_first
from qkov.report.reliability import EMBEDDING_MLP
from qkov.store.run import Run, records

CARRIERS_NAMED = 4
OPPONENTS_NAMED = 2
RECEIVERS_NAMED = 3
PARTS_SHOWN = 3
CLEAR_EFFECT = 0.05  # of a node that is named in a finding, or whose neurons are shown
CLEAR_OPPONENT = 0.1  # in the whole model
CLEAR_NEURON = 0.02
LEAST_SHOWN = 0.05  # of a neuron's total, in the report
DIRECT_NEURONS = 2  # that are shown for their direct part, beside the strongest with tokens

PROBLEMS_SHOWN = 2


class TaskGraph(NamedTuple):
    """One task's rows of the tables that its figure is drawn from."""

    tokens: pd.DataFrame
    nodes: pd.DataFrame
    edges: pd.DataFrame
    summary: pd.DataFrame


def task_rows(run: Run, table: str, task: str) -> pd.DataFrame:
    """One task's part of a table of the patching or the graph stage."""
    rows = run.table(table)
    return rows[rows["task"] == task]


def graphs(run: Run) -> dict[str, TaskGraph]:
    """By task."""
    return {
        task: TaskGraph(*(task_rows(run, f"graph/{table}", task) for table in TaskGraph._fields))
        for task in run.table("graph/summary")["task"]
    }


def has_failed(graph: TaskGraph) -> bool:
    return not explains_task(graph.summary["miss"].iloc[0])


def _clear_nodes(nodes: pd.DataFrame) -> pd.DataFrame:
    return strongest_first(nodes[nodes["in_graph_effect"].abs() >= CLEAR_EFFECT], "in_graph_effect")


def leading_nodes(nodes: pd.DataFrame) -> dict[str, list[str]]:
    """Those that the graph needs most, and those that most oppose the answer."""
    clear = _clear_nodes(nodes[nodes["node"] != EMBEDDING_MLP])
    against = nodes[nodes["helps"].eq(False) & (nodes["effect"] <= -CLEAR_OPPONENT)].sort_values(
        "effect"
    )
    return {
        "carriers": clear.loc[clear["helps"].eq(True), "node"].head(CARRIERS_NAMED).tolist(),
        "opponents": against["node"].head(OPPONENTS_NAMED).tolist(),
    }


def clear_neurons(neurons: pd.DataFrame) -> pd.DataFrame:
    """Those that were run exactly and are not noise, from the strongest down."""
    clear = neurons[neurons["exact"] & (neurons["total"].abs() >= CLEAR_NEURON)]
    return strongest_first(clear, "total")


def _main_neurons(neurons: pd.DataFrame, nodes: pd.DataFrame) -> pd.DataFrame:
    layers = [mlp_layer(name) for name in nodes.loc[strengths(nodes) >= CLEAR_EFFECT, "node"]]
    clear = clear_neurons(neurons[neurons["layer"].isin(layers)])
    strong = clear[clear["total"].abs() >= LEAST_SHOWN]
    most_direct = strongest_first(strong, "direct").head(DIRECT_NEURONS)
    has_tokens = strong["raises"].map(len) + strong["lowers"].map(len) > 0
    shown = pd.concat([most_direct, strong[has_tokens].head(1)]).drop_duplicates("name")
    return shown.sort_values("layer", kind="stable")


def _feeds(box: Box, edges: pd.DataFrame) -> Values | None:
    """The kind of input outside the box that its edges matter most to, and whose those are."""
    leaves = edges["sender"].isin(box.names) & ~edges["receiver"].isin(box.names)
    edges = edges[edges["in_graph"] & leaves]
    if edges.empty:
        return None
    sizes = edges["effect"].abs().groupby([edges["input"], edges["receiver"]]).sum()
    into = sizes.groupby("input").sum().idxmax()
    receivers = sizes.xs(into).nlargest(RECEIVERS_NAMED).index
    n_more = edges["receiver"].nunique() - len(receivers)
    return {"input": into, "receivers": receivers.tolist(), "n_more": n_more}


def _part(box: Box, graph: TaskGraph) -> Values:
    nodes = strongest_first(graph.nodes[graph.nodes["node"].isin(box.names)], "in_graph_effect")
    quoted = records(nodes.dropna(subset="table_source"))
    return {
        "box": box,
        "strongest": records(nodes)[0],
        "attention": None if box.source is None else attention_range(nodes),
        "feeds": _feeds(box, graph.edges),
        "quoted": quoted[0] if quoted else None,
    }


def _main_parts(parts: list[Values]) -> list[Values]:
    """In the figure's order. Those with a quoted row say most beyond it, and then the strongest."""

    def merit(part: Any) -> tuple[bool, bool, float]:
        node = part["strongest"]
        return bool(part["quoted"]), node.node != EMBEDDING_MLP, abs(node.effect)

    main = sorted(parts, key=merit, reverse=True)[:PARTS_SHOWN]
    return [part for part in parts if any(part is one for one in main)]


def graph_values(run: Run, gallery: Gallery, task: str, graph: TaskGraph) -> Values:
    summary = records(graph.summary)[0]
    if has_failed(graph):
        return {"summary": summary, "figure": None, "neurons": []}
    _, *boxes, _ = boxes_of(graph.tokens, graph.nodes)
    return {
        "summary": summary,
        "figure": gallery.add(f"graph_{slug(task)}", task_graph, *graph),
        "has_nodes": not graph.nodes.empty,
        "left_out": records(task_rows(run, "graph/left_out", task)),
        "parts": _main_parts([_part(box, graph) for box in boxes]),
        "neurons": records(_main_neurons(task_rows(run, "graph/neurons", task), graph.nodes)),
        **leading_nodes(graph.nodes),
    }


class TaskSummary(Protocol):
    """A row of patching/summary."""

    task: str
    prompts: int


def can_do(task: TaskSummary) -> bool:
    return bool(performance_in(task).is_solved)


def patching_figures(run: Run, gallery: Gallery) -> None:
    """The heads' effects, which notebooks get and the report leaves out."""
    for task in filter(can_do, records(run.table("patching/summary"))):
        name = task.task
        effects = task_rows(run, "patching/heads", name)[
            ["site", "layer", "head", "effect", "exact"]
        ]
        gallery.add(f"task_{slug(name)}", effect_maps, effects)


def _one_task(run: Run, gallery: Gallery, task: TaskSummary, graph: TaskGraph | None) -> Values:
    problems = task_rows(run, "patching/problems", task.task)
    # Rows that were left out do not explain a failure on the others, but a note may.
    shown = problems[~problems["left_out"]] if task.prompts and not graph else problems
    return {
        "row": task,
        "problems": records(shown.head(PROBLEMS_SHOWN)),
        "n_problems": len(problems),
        "graph": graph_values(run, gallery, task.task, graph) if graph else None,
    }


def tasks(run: Run, gallery: Gallery) -> Values:
    summary = records(run.table("patching/summary"))
    graph_of = graphs(run)
    values: Values = {
        "tasks": [_one_task(run, gallery, task, graph_of.get(task.task)) for task in summary]
    }
    if graph_of:
        scores = run.table("graph/summary")[["task", "edges", "kept", "miss"]]
        values["curves"] = gallery.add("graphs", graph_curves, run.table("graph/curve"), scores)
        values["metrics"] = {"graph": scores.set_index("task").to_dict("index")}
    return values
