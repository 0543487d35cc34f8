"""Each task's circuit, from patching."""

from typing import Any

import pandas as pd

from qkov.report.figures.tasks import circuit, effect_maps
from qkov.report.gallery import Gallery, slug
from qkov.report.markdown import Values
from qkov.store.run import Run, head_names, records

ABLE, SHOWN = 0.7, 5  # the share of rows that must be right; heads in the table


def can_do(task: Any) -> bool:
    return bool(pd.notna(task.kept) and task.clean > task.contrast and task.accuracy >= ABLE)


def task_circuit(run: Run, name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Its heads, with each one's sentence and the token where it acts most, and its edges."""
    heads, edges, places = (run.table(f"patching/{x}") for x in ("heads", "edges", "positions"))
    heads = heads[(heads["task"] == name) & (heads["site"] == "output") & heads["in_circuit"]]
    places = places[places["task"] == name].sort_values("effect", key=abs, kind="stable")
    heads = heads.join(places.groupby("name")[["token", "from_end"]].last(), on="name")
    heads = heads.join(run.table("roles/heads").set_index("name")["sentence"], on="name")
    edges = edges[(edges["task"] == name) & edges["in_circuit"]]
    return heads, edges.assign(writer=head_names(edges, "from_"), reader=head_names(edges, "to_"))


def _one_task(run: Run, gallery: Gallery, task: Any) -> Values:
    problems = run.table("patching/problems")
    problems = problems[problems["task"] == task.task]
    values = {"row": task, "can_do": can_do(task), "problems": records(problems)}
    if not can_do(task):
        return values
    every = run.table("patching/heads")
    every = every.loc[every["task"] == task.task, ["site", "layer", "head", "effect", "exact"]]
    heads, edges = task_circuit(run, task.task)
    return values | {
        "heads": records(heads),
        "strongest": records(heads.sort_values("effect", key=abs, ascending=False).head(SHOWN)),
        "estimated": not every["exact"].all(),
        "maps": gallery.add(f"task_{slug(task.task)}", effect_maps, every),
        "circuit": gallery.add(f"circuit_{slug(task.task)}", circuit, heads, edges),
    }


def tasks(run: Run, gallery: Gallery) -> Values:
    summary = run.table("patching/summary")
    return {
        "tasks": [_one_task(run, gallery, task) for task in records(summary)],
        "metrics": {"kept": dict(zip(summary["task"], summary["kept"], strict=True))},
    }
