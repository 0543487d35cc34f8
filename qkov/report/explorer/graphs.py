"""A task's graph, for its own page and for those of its heads."""

from collections import defaultdict
from itertools import filterfalse

from qkov.report.explorer.values import JsObject, plain, rounded, with_visible
from qkov.report.figures.graph.drawing import graph_drawing
from qkov.report.figures.graph.shapes import Line, Shape
from qkov.report.ordering import strongest_first
from qkov.report.sections.graphs import (
    TaskGraph,
    clear_neurons,
    graph_rows,
    graphs,
    has_failed,
    leading_nodes,
)
from qkov.store.run import Run

NODE_COLUMNS = ["node", "in_graph_effect", "effect", "sentence"]


def _shape(shape: Shape) -> JsObject:
    """With y downward, as in SVG."""
    if isinstance(shape, Line):
        points = rounded([(x, -y) for x, y in shape.points], digits=1)
        return {**shape._asdict(), "points": points, "width": round(shape.width, 2)}
    return {**shape._asdict(), "x": round(shape.x, 1), "y": round(-shape.baseline, 1)}


def _figure(graph: TaskGraph) -> JsObject:
    left, bottom, right, top, shapes = graph_drawing(*graph)
    return {
        "view": rounded([left, -top, right - left, top - bottom], digits=1),
        "shapes": [_shape(shape) for shape in shapes],
    }


def graph_page(run: Run, task: str, graph: TaskGraph) -> JsObject:
    edges = strongest_first(graph.edges[graph.edges["in_graph"]], "effect")
    neurons = clear_neurons(graph_rows(run, "neurons", task))
    scores: JsObject = {
        "summary": plain(graph.summary)[0],
        "has_failed": has_failed(graph),
        "curve": plain(graph_rows(run, "curve", task)[["edges", "kept", "miss"]]),
    }
    if has_failed(graph):
        return scores
    return scores | {
        "figure": _figure(graph),
        "left_out": plain(graph_rows(run, "left_out", task)),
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
