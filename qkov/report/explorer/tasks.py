"""What the pages of tasks and of relations show, and each head's part in the tasks' graphs."""

from collections import defaultdict
from functools import partial
from itertools import filterfalse

import pandas as pd

from qkov.report.explorer.figures import figure_shapes
from qkov.report.explorer.neurons import with_responses
from qkov.report.explorer.values import JsObject, plain, rounded, with_visible
from qkov.report.figures.graph.drawing import graph_drawing
from qkov.report.ordering import strongest_first
from qkov.report.sections.tasks import (
    TaskGraph,
    can_do,
    clear_neurons,
    graphs,
    has_failed,
    leading_nodes,
    task_rows,
)
from qkov.store.run import Run, head_names, records

NODE_COLUMNS = ["node", "in_graph_effect", "effect", "sentence"]

CLEAR_EFFECT = 0.02  # of a task's gap
PROBLEMS_EACH = 20  # for a task
HEADS_EACH = 10  # for a relation


def slot_values(run: Run, task: str, neuron: str) -> list[object]:
    """Each value with the neuron's activation: numbers in their order, and words by activation."""
    rows = task_rows(run, "graph/values", task).query("name == @neuron")
    if rows.empty:
        return []
    numbers = pd.to_numeric(rows["value"].str.strip(), errors="coerce")
    order = numbers if numbers.notna().all() else -rows["activation"]
    rows = rows.loc[order.sort_values(kind="stable").index]
    return list(zip(rows["value"], rounded(rows["activation"], 2), strict=True))


def _graph_page(run: Run, task: str, graph: TaskGraph) -> JsObject:
    edges = strongest_first(graph.edges[graph.edges["in_graph"]], "effect")
    neurons = clear_neurons(task_rows(run, "graph/neurons", task))
    values = neurons["name"].map(partial(slot_values, run, task))
    neurons = with_responses(run, neurons.assign(values=values), "name")
    scores: JsObject = {
        "summary": plain(graph.summary)[0],
        "has_failed": has_failed(graph),
        "curve": plain(task_rows(run, "graph/curve", task)[["edges", "kept", "miss"]]),
    }
    if has_failed(graph):
        return scores
    return scores | {
        "figure": figure_shapes(graph_drawing(*graph)),
        "left_out": plain(task_rows(run, "graph/left_out", task)),
        "nodes": with_visible(graph.nodes[NODE_COLUMNS], "sentence"),
        "edges": plain(edges[["sender", "receiver", "input", "effect"]]),
        "neurons": with_visible(neurons, "position_name"),
        **leading_nodes(graph.nodes),
    }


def parts_by_node(run: Run) -> dict[object, list[JsObject]]:
    """Each node's part in every task whose graph has it, and explains the task."""
    parts: dict[object, list[JsObject]] = defaultdict(list)
    for graph in filterfalse(has_failed, graphs(run).values()):
        for part in with_visible(graph.nodes[["task", *NODE_COLUMNS]], "sentence"):
            parts[part["node"]].append(part)
    return parts


def _strongest(effects: pd.DataFrame) -> pd.DataFrame:
    """Those that were run exactly and are not noise, the strongest first."""
    is_clear = effects["exact"] & (effects["effect"].abs() >= CLEAR_EFFECT)
    return strongest_first(effects[is_clear], "effect")


def _strongest_heads(run: Run, task: str) -> pd.DataFrame:
    """By their outputs, each with the token where it acts most."""
    heads = _strongest(task_rows(run, "patching/heads", task).query("site == 'output'"))
    positions = strongest_first(task_rows(run, "patching/positions", task), "effect")
    return heads.join(positions.groupby("name")["token"].first(), on="name")


def _effects(run: Run, task: str) -> JsObject:
    heads = _strongest_heads(run, task)
    edges = _strongest(task_rows(run, "patching/edges", task))
    edges = edges.assign(writer=head_names(edges, "from_"), reader=head_names(edges, "to_"))
    sites = {
        site: {"effect": rounded(rows["effect"], digits=5), "exact": rows["exact"].tolist()}
        for site, rows in task_rows(run, "patching/heads", task).groupby("site", sort=False)
    }
    return {
        "mlps": plain(task_rows(run, "patching/mlps", task)),
        "heads": plain(heads[["name", "effect", "error", "direct", "token"]]),
        "edges": plain(edges[["writer", "reader", "kind", "effect"]]),
        "sites": sites,
    }


def task_pages(run: Run) -> list[JsObject]:
    summary = run.table("patching/summary")
    pages = with_visible(summary, "example_text", "example_contrast")
    graph_of = graphs(run)
    for page, task in zip(pages, records(summary), strict=True):
        problems = task_rows(run, "patching/problems", task.task).head(PROBLEMS_EACH)
        page["problems"] = with_visible(problems, "place", "problem")
        if run.arch.n_layers and can_do(task):
            page.update(_effects(run, task.task))
        if task.task in graph_of:
            page["graph"] = _graph_page(run, task.task, graph_of[task.task])
    return pages


def _guesses(run: Run, relation: str) -> JsObject:
    """By head, the best first, and then by source."""
    guesses = run.table("relations/guesses")
    by_head = guesses[guesses["relation"] == relation].groupby("name", sort=False)
    return {name: rows.set_index("source")["guess"].to_dict() for name, rows in by_head}


def relation_pages(run: Run) -> list[JsObject]:
    heads = run.table("relations/heads")
    pages: list[JsObject] = []
    for relation, pairs in run.table("relations/pairs").groupby("relation"):
        best = heads[heads["relation"] == relation].head(HEADS_EACH)
        page: JsObject = {"relation": relation, "pairs": plain(pairs), "heads": plain(best)}
        pages.append(page | {"guesses": _guesses(run, str(relation))})
    return pages
