"""Each task's graph, and the effects that patching gives."""

from typing import Protocol

import pandas as pd

from qkov.measures.tasks import performance_in
from qkov.report.figures.curves import graph_curves
from qkov.report.figures.tasks import effect_maps
from qkov.report.gallery import Gallery, slug
from qkov.report.markdown import Values
from qkov.report.sections.graphs import TaskGraph, graph_values, graphs
from qkov.store.run import Run, records

PROBLEMS_SHOWN = 2


class TaskSummary(Protocol):
    """A row of patching/summary."""

    task: str
    prompts: int


def can_do(task: TaskSummary) -> bool:
    return bool(performance_in(task).is_solved)


def task_rows(run: Run, table: str, task: str) -> pd.DataFrame:
    """One task's part of a table of the patching stage."""
    rows = run.table(f"patching/{table}")
    return rows[rows["task"] == task]


def patching_figures(run: Run, gallery: Gallery) -> None:
    """The heads' effects, which notebooks get and the report leaves out."""
    for task in filter(can_do, records(run.table("patching/summary"))):
        name = task.task
        effects = task_rows(run, "heads", name)[["site", "layer", "head", "effect", "exact"]]
        gallery.add(f"task_{slug(name)}", effect_maps, effects)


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
    values: Values = {
        "tasks": [_one_task(run, gallery, task, graph_of.get(task.task)) for task in summary]
    }
    if graph_of:
        scores = run.table("graph/summary")[["task", "edges", "kept", "miss"]]
        values["curves"] = gallery.add("graphs", graph_curves, run.table("graph/curve"), scores)
        values["metrics"] = {"graph": scores.set_index("task").to_dict("index")}
    return values
