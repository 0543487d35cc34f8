"""Each task's graph, and the circuit of heads that patching gives."""

from typing import Protocol

import pandas as pd

from qkov.measures.tasks import performance_in
from qkov.report.figures.curves import graph_curves
from qkov.report.figures.tasks import circuit, effect_maps
from qkov.report.gallery import Gallery, slug
from qkov.report.markdown import Values
from qkov.report.sections.graphs import TaskGraph, graph_values, graphs
from qkov.store.run import Run, head_names, records

PROBLEMS_SHOWN = 2


class TaskSummary(Protocol):
    """A row of patching/summary."""

    task: str
    prompts: int
    kept: float | None


def can_do(task: TaskSummary) -> bool:
    has_circuit = pd.notna(task.kept)
    return bool(has_circuit and performance_in(task).is_solved)


def task_rows(run: Run, table: str, task: str) -> pd.DataFrame:
    """One task's part of a table of the patching stage."""
    rows = run.table(f"patching/{table}")
    return rows[rows["task"] == task]


def circuit_heads(run: Run, task: str) -> pd.DataFrame:
    """With each one's sentence, and the token where it acts most."""
    heads = task_rows(run, "heads", task)
    heads = heads[(heads["site"] == "output") & heads["in_circuit"]]
    strongest_last = task_rows(run, "positions", task).sort_values("effect", key=abs, kind="stable")
    acts_most_at = strongest_last.groupby("name")[["token", "from_end"]].last()
    sentences = run.table("roles/heads").set_index("name")["sentence"]
    return heads.join(acts_most_at, on="name").join(sentences, on="name")


def circuit_edges(run: Run, task: str) -> pd.DataFrame:
    """With the names of each one's `writer` and `reader`."""
    edges = task_rows(run, "edges", task)
    edges = edges[edges["in_circuit"]]
    return edges.assign(writer=head_names(edges, "from_"), reader=head_names(edges, "to_"))


def patching_figures(run: Run, gallery: Gallery) -> None:
    """The heads' effects and their circuit, which notebooks get and the report leaves out."""
    for task in filter(can_do, records(run.table("patching/summary"))):
        name = task.task
        effects = task_rows(run, "heads", name)[["site", "layer", "head", "effect", "exact"]]
        gallery.add(f"task_{slug(name)}", effect_maps, effects)
        heads = circuit_heads(run, name)
        if not heads.empty:
            gallery.add(f"circuit_{slug(name)}", circuit, heads, circuit_edges(run, name))


def _one_task(run: Run, gallery: Gallery, task: TaskSummary, graph: TaskGraph | None) -> Values:
    problems = task_rows(run, "problems", task.task)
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
    metrics: Values = {
        "kept": {task.task: task.kept for task in summary},
        "kept_empty": {task.task: task.kept_empty for task in summary},
    }
    values: Values = {
        "tasks": [_one_task(run, gallery, task, graph_of.get(task.task)) for task in summary],
        "metrics": metrics,
    }
    if graph_of:
        scores = run.table("graph/summary")[["task", "edges", "kept", "miss"]]
        values["curves"] = gallery.add("graphs", graph_curves, run.table("graph/curve"), scores)
        metrics["graph"] = scores.set_index("task").to_dict("index")
    return values
