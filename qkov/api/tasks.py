"""`Circuits.patch` and `graph`, and `Graph.score`, on rows as people pass them."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from qkov.analyses.graph.params import GraphParams
from qkov.analyses.graph.run import Faithfulness, scores
from qkov.analyses.graph.sentence import with_sentences
from qkov.analyses.graph.wiring import Graph, Wiring
from qkov.analyses.graph.work import TRIED_ROWS, Found, batches_of, find_graph
from qkov.analyses.patching.batch import PATCH_SITES
from qkov.analyses.patching.measure import Measurements
from qkov.analyses.patching.params import PatchingParams
from qkov.analyses.patching.work import head_rows
from qkov.api.changed_model import ChangedModel
from qkov.circuits.components import End, Head, Node, parse_component
from qkov.inputs.lines import Line, as_cell
from qkov.inputs.task_files import Layout, TaskColumns, read_task
from qkov.inputs.tasks import (
    COLUMNS,
    MOST_ROWS,
    Problem,
    Task,
    TaskLine,
    encode_task,
    space_hints,
)
from qkov.measures.tasks import LEAST_ACCURACY
from qkov.models.run.model import Model
from qkov.models.run.shapes import HEAD_INPUTS
from qkov.params.reading import parse
from qkov.runtime.errors import QkovError

# A warning names the user's line, above this and its caller, the runner's three frames and the API.
CALLERS_FRAME = 7

GivenRows = Iterable[object] | PathLike[str]  # or the name of a task file
EVERY_SITE = {"path": "rows", "columns": {}, "rows": MOST_ROWS, "negligible": 0, "edges": 0}


def _holds_ids(answer: object) -> bool:
    """As everywhere in the API, a whole number is a token's id."""
    members = list(answer) if isinstance(answer, list | tuple | np.ndarray) else [answer]
    is_id = [isinstance(member, Integral) for member in members]
    if any(is_id) and not all(is_id):
        raise QkovError(f"rows: a set is all texts or all ids, but one is {answer!r:.200}.")
    return any(is_id)


def _record(row: object) -> Mapping[object, object]:
    if isinstance(row, Mapping):
        return row
    if not isinstance(row, tuple | list) or len(row) != len(COLUMNS):
        raise QkovError(f"rows: each is four texts ({', '.join(COLUMNS)}), but one is {row!r}.")
    text, contrast, answer, versus = row
    return {
        "text": text,
        "contrast": contrast,
        "answer_id" if _holds_ids(answer) else "answer": answer,
        "versus_id" if _holds_ids(versus) else "versus": versus,
    }


def _line(number: int, record: Mapping[object, object], columns: TaskColumns) -> TaskLine:
    """It is read as a file's record is."""
    where = f"rows, line {number}"
    header = Line(number, [as_cell(key) for key in record])
    row = Line(number, [as_cell(value) for value in record.values()])
    return Layout(header, where, columns).line(row, where)


def _task(rows: GivenRows, columns: TaskColumns) -> Task:
    if isinstance(rows, str | PathLike):
        if not Path(rows).is_file():
            raise QkovError(f"rows: there is no file {rows}. Give a task's file, or its rows.")
        return read_task(Path(rows).stem, Path(rows), columns)
    if not isinstance(rows, Iterable):
        raise QkovError(f"rows is {rows!r:.60}. Give a task's file, or its rows.")
    given = rows.to_dict("records") if isinstance(rows, pd.DataFrame) else rows
    lines = [_line(number, _record(row), columns) for number, row in enumerate(given, start=1)]
    if not 1 <= len(lines) <= MOST_ROWS:
        raise QkovError(f"rows: a task has from 1 to {MOST_ROWS:,} rows, and not {len(lines):,}.")
    return Task("rows", "rows", lines)


def _messages(problems: list[Problem]) -> list[str]:
    return [f"{problem['place']}: {problem['problem']}" for problem in problems]


def runnable(model: Model, given: GivenRows, columns: object) -> Measurements:
    """On the rows that the model can run. Each of the others gets a warning."""
    task = _task(given, parse(columns or {}, TaskColumns, Path("columns")))
    if not model.arch.n_layers:
        raise QkovError("Patching takes a model with layers, and this one has none.")
    rows, problems = encode_task(task, model.vocabulary, model.arch.context)
    if not rows:
        raise QkovError("\n".join(_messages(problems)))
    measured = Measurements(model, rows, task.name)
    performance = measured.performance
    if not performance.is_solved:
        problems += space_hints(task, model.vocabulary)
    for message in _messages(problems):
        warnings.warn(message, stacklevel=CALLERS_FRAME)
    if not performance.has_gap:
        raise QkovError(
            f"rows: the answers lead by {performance.clean:+.2f} after the texts and by "
            f"{performance.contrast:+.2f} after the contrasts, so there is no gap to "
            "explain. Choose a task that the model can do."
        )
    return measured


def patch_rows(
    changed: ChangedModel,
    given: GivenRows,
    columns: object,
    sites: Sequence[str] | None,
    budget: int | str,
) -> pd.DataFrame:
    if sites is None:
        sites = PATCH_SITES
    sites = [sites] if isinstance(sites, str) else list(sites)
    if not sites or not set(sites) <= set(PATCH_SITES):
        raise QkovError(f"sites is {sites}, but must be some of {', '.join(PATCH_SITES)}.")
    params = parse(EVERY_SITE | {"budget": budget}, PatchingParams, Path("patch"))
    measured = runnable(changed.model, given, columns)
    n_runs = changed.model.arch.resolve_auto("patching.budget", params.budget)
    effects = measured.site_effects(
        [site for site in PATCH_SITES if site in sites], n_runs, params.negligible
    )
    table: pd.DataFrame = head_rows(measured, effects).data.to_pandas()
    table.attrs.update(clean=measured.performance.clean, contrast=measured.performance.contrast)
    return table


def graph_of_rows(
    changed: ChangedModel, given: GivenRows, columns: object, settings: Mapping[str, object]
) -> Found:
    """`settings` are keys of params.yaml's `graph`."""
    params = parse({"rows": MOST_ROWS, **settings}, GraphParams, Path("graph"))
    measured = runnable(changed.model, given, columns)
    performance = measured.performance
    if not performance.is_solved:
        raise QkovError(
            f"rows: the model cannot do this task, so it has no graph. It gets "
            f"{performance.accuracy:.0%} of the rows right, with a gap of {performance.gap:+.2f}, "
            f"and needs {LEAST_ACCURACY:.0%} and a gap above 0. `patch` still shows what moves it."
        )
    found = find_graph(measured.sampled(TRIED_ROWS), changed.loaded.factors, measured.rows, params)
    return found._replace(tables=with_sentences(found.tables))


def _part(wiring: Wiring, name: object, key: str) -> Node | End:
    part = parse_component(str(name))
    for known in (*wiring.senders, End.LOGITS):
        if known == part:
            return known
    raise QkovError(
        f"{key}: {name!r:.60} is no part of a graph. Give embedding, logits, or a head or an MLP "
        f"from {wiring.senders[1]} to {wiring.senders[-1]}."
    )


def _edges_named(wiring: Wiring, edge: object) -> Graph:
    """From (sender, receiver), or (sender, receiver, input) for one of a head's three inputs."""
    if not isinstance(edge, tuple | list) or len(edge) not in (2, 3):
        raise QkovError(f'edges: {edge!r:.60} is no edge. Write one as ("L8H6", "L9H9", "Q").')
    sender, receiver = (_part(wiring, name, "edges") for name in edge[:2])
    inputs = str(edge[2]).upper() if len(edge) == 3 and edge[2] else "".join(HEAD_INPUTS)
    if not isinstance(receiver, Head) and len(edge) == 3 and edge[2]:
        raise QkovError(f"edges: {receiver} has one input. Leave {edge[2]!r:.20} out.")
    edges = wiring.edges_named(sender, receiver, inputs)
    if not edges.any() or not set(inputs) <= set(HEAD_INPUTS):
        raise QkovError(
            f"edges: the model has no edge {edge!r:.60}. The receiver must run after the sender, "
            "and a head's input is Q, K or V."
        )
    return edges


def score_on_rows(
    changed: ChangedModel,
    given: GivenRows,
    columns: object,
    ranked: list[int],
    edges: Iterable[object],
    nodes: Iterable[object] | None,
) -> Faithfulness:
    """The scores of a graph of the wiring's `ranked` places, these edges, and these nodes'."""
    model = changed.model
    wiring = Wiring(model.arch)
    graph = wiring.graph(ranked)
    for edge in edges:
        graph |= _edges_named(wiring, edge)
    if nodes is not None:
        graph |= wiring.among([_part(wiring, node, "nodes") for node in nodes])
    rows = runnable(model, given, columns).rows
    (score,) = scores(wiring, [graph], batches_of(model, rows))
    return score
