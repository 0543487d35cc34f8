"""What the pages of tasks and of relations show."""

import pandas as pd

from qkov.report.explorer.graphs import graph_page
from qkov.report.explorer.values import JsObject, plain, rounded, with_visible
from qkov.report.ordering import strongest_first
from qkov.report.sections.graphs import graphs
from qkov.report.sections.tasks import can_do, task_rows
from qkov.store.run import Run, head_names, records

CLEAR_EFFECT = 0.02  # of a task's gap
PROBLEMS_EACH = 20  # for a task
HEADS_EACH = 10  # for a relation


def _strongest(effects: pd.DataFrame) -> pd.DataFrame:
    """Those that were run exactly and are not noise, the strongest first."""
    is_clear = effects["exact"] & (effects["effect"].abs() >= CLEAR_EFFECT)
    return strongest_first(effects[is_clear], "effect")


def _strongest_heads(run: Run, task: str) -> pd.DataFrame:
    """By their outputs, each with the token where it acts most."""
    heads = _strongest(task_rows(run, "heads", task).query("site == 'output'"))
    positions = strongest_first(task_rows(run, "positions", task), "effect")
    return heads.join(positions.groupby("name")["token"].first(), on="name")


def _effects(run: Run, task: str) -> JsObject:
    heads = _strongest_heads(run, task)
    edges = _strongest(task_rows(run, "edges", task))
    edges = edges.assign(writer=head_names(edges, "from_"), reader=head_names(edges, "to_"))
    sites = {
        site: {"effect": rounded(rows["effect"], digits=5), "exact": rows["exact"].tolist()}
        for site, rows in task_rows(run, "heads", task).groupby("site", sort=False)
    }
    return {
        "mlps": plain(task_rows(run, "mlps", task)),
        "heads": plain(heads[["name", "effect", "error", "direct", "token"]]),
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
        if run.arch.n_layers and can_do(task):
            page.update(_effects(run, task.task))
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
