"""What the pages of tasks and of relations show."""

from qkov.report.explorer.graphs import graph_page
from qkov.report.explorer.values import JsObject, plain, rounded, with_visible
from qkov.report.ordering import strongest_first
from qkov.report.sections.graphs import graphs
from qkov.report.sections.tasks import (
    can_do,
    circuit_edges,
    circuit_heads,
    task_rows,
)
from qkov.store.run import Run, records

PROBLEMS_EACH = 20  # for a task
HEADS_EACH = 10  # for a relation


def _circuit(run: Run, task: str) -> JsObject:
    heads = circuit_heads(run, task)
    edges = strongest_first(circuit_edges(run, task), "effect")
    sites = {
        site: {"effect": rounded(rows["effect"], digits=5), "exact": rows["exact"].tolist()}
        for site, rows in task_rows(run, "heads", task).groupby("site", sort=False)
    }
    has_mlps = run.has("patching/mlps")
    return {
        "mlps": plain(task_rows(run, "mlps", task)) if has_mlps else [],
        "heads": plain(heads[["name", "effect", "error", "direct", "exact", "token"]]),
        "edges": plain(edges[["writer", "reader", "kind", "effect"]]),
        "sites": sites,
    }


def task_pages(run: Run) -> list[JsObject]:
    summary = run.table("patching/summary")
    pages = with_visible(summary, "example_text", "example_contrast")
    graph_of = graphs(run)
    for page, task in zip(pages, records(summary), strict=True):
        problems = task_rows(run, "problems", task.task).head(PROBLEMS_EACH)
        page["problems"] = with_visible(problems, "place", "problem")
        page["can_do"] = can_do(task)
        if page["can_do"]:
            page.update(_circuit(run, task.task))
        if task.task in graph_of:
            page["graph"] = graph_page(run, task.task, graph_of[task.task])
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
