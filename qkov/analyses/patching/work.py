import sys
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from qkov.analyses.patching.measure import Measurements
from qkov.analyses.patching.params import PatchingParams
from qkov.analyses.patching.runs import SITES
from qkov.analyses.patching.tables import EDGES, HEADS, POSITIONS, PROBLEMS, SUMMARY
from qkov.circuits.components import Head
from qkov.inputs.tasks import Row, Task, encode_task
from qkov.models.run.model import Model
from qkov.runtime.progress import progress
from qkov.store.table import HEAD, Rows

CLEAR_HEAD, CLEAR_EDGE, ENOUGH_KEPT = 0.05, 0.02, 0.8  # shares of the gap
POSITION_HEADS, MOST_POSITIONS, MOST_PRINTED = 8, 12, 20


def _strongest(rows: pd.DataFrame, count: int) -> pd.DataFrame:
    return rows.loc[rows["effect"].abs().nlargest(count).index]


def _with_exact(rows: pd.DataFrame, exact: pd.DataFrame) -> pd.DataFrame:
    rest = rows.drop(exact.index)
    return pd.concat([rest, exact.assign(exact=True)[rows.columns]]).sort_index()


def _sites(
    measured: Measurements, estimates: pd.DataFrame, sites: Sequence[str], budget: Any
) -> pd.DataFrame:
    """The strongest are run exactly. Outputs choose the circuit, so they get a third of that."""
    budget = measured.model.arch.amount("patching.budget", budget)
    rows = estimates[estimates["site"].isin(sites)]
    outputs = _strongest(rows[rows["site"] == "output"], -(-budget // 3))
    chosen = pd.concat([outputs, _strongest(rows.drop(outputs.index), budget - len(outputs))])
    return _with_exact(rows, measured.sites(chosen))


def _circuit(measured: Measurements, outputs: pd.DataFrame, most: int) -> tuple[list[Head], float]:
    """The heads with a clear effect, and then those that they need, until enough is kept.

    A head that others can stand in for has no clear effect, but without all of them nothing works.
    """
    ranked = _strongest(outputs[outputs["exact"]], -(-most * 3 // 5))
    clear = max(1, int((ranked["effect"].abs() >= CLEAR_HEAD).sum()))
    circuit, tried = list(map(Head, ranked["layer"], ranked["head"]))[:clear], []
    while len(circuit) <= min(most, len(outputs)):
        kept, wanted = measured.kept(circuit)
        tried.append((circuit, kept))
        if kept >= ENOUGH_KEPT:
            break
        circuit = [*circuit, wanted]
    return max(tried, key=lambda trial: trial[1])


def patch_heads(
    measured: Measurements, estimates: pd.DataFrame, sites: Sequence[str], params: PatchingParams
) -> tuple[pd.DataFrame, list[Head], float | None]:
    """With the circuit and the share that it keeps, if outputs are among the sites."""
    heads = _sites(measured, estimates, sites, params.budget)
    outputs = heads[heads["site"] == "output"]
    circuit, kept = (
        _circuit(measured, outputs, params.circuit_heads) if len(outputs) else ([], None)
    )
    members = [head in circuit for head in map(Head, heads["layer"], heads["head"])]
    return heads.assign(in_circuit=members), circuit, kept


def _edges(
    measured: Measurements, edges: pd.DataFrame, circuit: list[Head], most: int
) -> pd.DataFrame:
    """Half the exact runs go to the strongest edges within the circuit."""
    ends = [map(Head, edges[f"{end}_layer"], edges[f"{end}_head"]) for end in ("from", "to")]
    within = pd.Series(
        [a in circuit and b in circuit for a, b in zip(*ends, strict=True)], dtype=bool
    )
    inside = _strongest(edges[within], most // 2)
    chosen = pd.concat([inside, _strongest(edges.drop(inside.index), most - len(inside))])
    edges = _with_exact(edges, measured.edges(chosen))
    return edges.assign(in_circuit=within & edges["exact"] & (edges["effect"].abs() >= CLEAR_EDGE))


def _positions(measured: Measurements, heads: list[Head]) -> pd.DataFrame:
    labels, rows = measured.model.vocabulary.labels, measured.rows
    trials = [
        (*head, back, next(labels[row.text[-1 - back]] for row in rows if row.changed > back))
        for head in heads[:POSITION_HEADS]
        for back in range(min(MOST_POSITIONS, max(row.changed for row in rows)))
    ]
    return measured.positions(pd.DataFrame(trials, columns=[*HEAD, "from_end", "token"]))


def _task(model: Model, name: str, rows: list[Row], params: PatchingParams) -> Iterator[Rows]:
    summary: dict[str, Any] = dict.fromkeys(SUMMARY.columns) | {"task": name, "prompts": len(rows)}
    if rows:
        measured, vocabulary, first = Measurements(model, rows, name), model.vocabulary, rows[0]
        summary |= {x: getattr(measured, x) for x in ("clean", "contrast", "gap_error", "accuracy")}
        for part in ("text", "contrast"):
            summary[f"example_{part}"] = vocabulary.tokenizer.decode(getattr(first, part))
        for part in ("answer", "versus"):
            summary[f"example_{part}"] = vocabulary.labels[getattr(first, part)]
    if rows and measured.has_gap and model.arch.n_layers:
        estimates, edges = measured.estimates()
        heads, circuit, summary["kept"] = patch_heads(measured, estimates, SITES, params)
        yield HEADS.rows(heads.assign(task=name))
        most = model.arch.amount("patching.edges", params.edges)
        yield EDGES.rows(_edges(measured, edges, circuit, most).assign(task=name))
        yield POSITIONS.rows(_positions(measured, circuit).assign(task=name))
    yield SUMMARY.rows([summary])


def analyse(model: Model, tasks: list[Task], params: PatchingParams) -> Iterator[Rows]:
    yield from (table.rows() for table in (SUMMARY, HEADS, EDGES, POSITIONS, PROBLEMS))
    for task in progress("patching", tasks, "task"):
        rows, problems = encode_task(task, model.vocabulary, model.arch.context)
        for problem in problems[:MOST_PRINTED]:
            outcome = "left out" if problem["left_out"] else "note"
            print(f"{problem['place']}: {outcome}: {problem['problem']}", file=sys.stderr)
        if len(problems) > MOST_PRINTED:
            print(f"{task.file}: patching/problems has all {len(problems):,}.", file=sys.stderr)
        yield PROBLEMS.rows(problems)
        yield from _task(model, task.name, rows, params)
