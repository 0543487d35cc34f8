"""The tasks and prompts in which each neuron and each MLP plays a part."""

from collections import defaultdict
from typing import Any

import pandas as pd

from qkov.report.explorer.tasks import parts_by_node, slot_values
from qkov.report.explorer.values import JsObject, plain
from qkov.report.sections.tasks import clear_neurons, graphs, has_failed, task_rows
from qkov.report.trace.tables import stored_traces
from qkov.store.run import Run, records

CLEAR_EFFECT = 0.1  # on a prompt's answer, in nats


def _in_prompts(run: Run) -> pd.DataFrame:
    """Rows of a prompt and a component, with its effect and its share of the trace, as known."""
    parts = run.table("prompts/parts").query("kind in ('neuron', 'mlp') and exact")
    parts = parts.loc[parts["effect"].abs() >= CLEAR_EFFECT, ["prompt", "component", "effect"]]
    shares = [
        (prompt, row.component, row.share)
        for prompt, trace in stored_traces(run.table).items()
        for row in records(trace.mattering.drop_duplicates("component"))
    ]
    return parts.merge(pd.DataFrame(shares, columns=["prompt", "component", "share"]), how="outer")


def roles_of_mlps_and_neurons(run: Run) -> JsObject:
    """By name."""
    roles: dict[Any, Any] = defaultdict(lambda: {"tasks": [], "prompts": []})
    for node, parts in parts_by_node(run).items():
        if str(node).startswith("MLP"):
            roles[node]["tasks"] = parts
    for task, graph in graphs(run).items():
        neurons = clear_neurons(task_rows(run, "graph/neurons", task))
        for neuron in [] if has_failed(graph) else records(neurons):
            part = {"task": task, "total": round(neuron.total, 3)}
            roles[neuron.name]["tasks"].append(
                part | {"values": slot_values(run, task, neuron.name)}
            )
    in_prompts = _in_prompts(run)
    for row in plain(in_prompts):
        roles[row["component"]]["prompts"].append(row)
    return dict(roles)
