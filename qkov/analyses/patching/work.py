"""For each task: whether the model can do it, which heads carry it, and how they are linked.

A row's *lead* is the log-probability of `answer` less that of `versus`. The *gap* is the mean lead
after the texts less that after the contrasts, and every effect is a share of it.
"""

import sys
from collections.abc import Iterator
from functools import partial

from qkov.analyses.patching.batch import PATCH_SITES
from qkov.analyses.patching.heads import NO_CIRCUIT, HeadCircuit, patch_heads, with_priority
from qkov.analyses.patching.measure import Measurements, PositionTrial
from qkov.analyses.patching.params import PatchingParams
from qkov.analyses.patching.schema import EDGES, HEADS, MLPS, POSITIONS, PROBLEMS, SUMMARY
from qkov.circuits.components import Head
from qkov.inputs.tasks import Problem, Row, Task, encode_task, space_hints
from qkov.measures.tasks import performance_in
from qkov.models.run.model import Model
from qkov.runtime.progress import progress
from qkov.store.memo import Memo
from qkov.store.run import records
from qkov.store.table import Rows

TABLES = (SUMMARY, HEADS, MLPS, EDGES, POSITIONS, PROBLEMS)
CLEAR_EDGE = 0.02  # the least effect of an edge that the circuit shows
POSITION_HEADS = 8  # so many of the circuit's heads are also patched one position at a time,
MOST_POSITIONS = 12  # at so many of the last positions
MOST_PRINTED = 20  # of a task's problems


def _mlp_rows(measured: Measurements) -> Rows:
    """All are run: there are few, and gradients are a poor guide to them."""
    effects = measured.patch_outputs(measured.model.arch.mlps())
    direct = measured.direct_shares
    rows = [
        {"task": measured.name, "layer": mlp.layer, **effect._asdict(), "direct": direct[mlp]}
        for mlp, effect in effects.items()
    ]
    return MLPS.rows(rows)


def _edge_rows(measured: Measurements, circuit: list[Head], budget: int) -> Rows:
    """All edges are estimated. Half the exact runs go to the strongest within the circuit."""
    estimates = measured.estimated_edges()
    members = set(circuit)
    within = {
        edge: effect
        for edge, effect in estimates.items()
        if edge.earlier in members and edge.head in members
    }
    chosen = with_priority(estimates, favoured=within, places=budget // 2, budget=budget)
    exact = measured.patch_edges(chosen)
    rows = [
        {
            "task": measured.name,
            "kind": edge.kind,  # the input that is fed: Q, K or V
            "from_layer": edge.earlier.layer,
            "from_head": edge.earlier.head,
            "to_layer": edge.head.layer,
            "to_head": edge.head.head,
            "effect": effect.effect,
            "exact": effect.exact,
            "in_circuit": edge in within and effect.exact and abs(effect.effect) >= CLEAR_EDGE,
        }
        for edge, effect in (estimates | exact).items()
    ]
    return EDGES.rows(rows)


def _position_rows(measured: Measurements, circuit: list[Head]) -> Rows:
    """Where in the text the circuit's strongest heads do their work."""

    def example_token(from_end: int) -> str:
        row = next(row for row in measured.rows if row.tail_length > from_end)
        return measured.model.vocabulary.labels[row.text[-1 - from_end]]

    # Only the tail, from the first token that differs, has anything to patch.
    n_positions = min(MOST_POSITIONS, max(row.tail_length for row in measured.rows))
    trials = [
        PositionTrial(head, from_end)
        for head in circuit[:POSITION_HEADS]
        for from_end in range(n_positions)
    ]
    rows = [
        {
            "task": measured.name,
            **trial.head._asdict(),
            "from_end": trial.from_end,
            "token": example_token(trial.from_end),
            **effect._asdict(),
        }
        for trial, effect in measured.patch_positions(trials).items()
    ]
    return POSITIONS.rows(rows)


def _summary_row(measured: Measurements, n_patched: int, circuit: HeadCircuit) -> Rows:
    vocabulary = measured.model.vocabulary
    example = measured.rows[0]
    row = {
        "task": measured.name,
        **measured.performance._asdict(),
        "patched": n_patched,
        "kept": circuit.kept,
        "kept_empty": circuit.kept_empty,
        "example_text": vocabulary.text_of(example.text),
        "example_contrast": vocabulary.text_of(example.contrast),
        "example_answer": vocabulary.labels[example.answer[0]],
        "example_versus": vocabulary.labels[example.versus[0]],
        "answer_tokens": len(example.answer),
        "versus_tokens": len(example.versus),
    }
    return SUMMARY.rows([row])


def _problem_rows(task: Task, problems: list[Problem]) -> Rows:
    """They are printed too."""
    for problem in problems[:MOST_PRINTED]:
        outcome = "left out" if problem["left_out"] else "note"
        print(f"{problem['place']}: {outcome}: {problem['problem']}", file=sys.stderr)
    if len(problems) > MOST_PRINTED:
        print(f"{task.file}: patching/problems has all {len(problems):,}.", file=sys.stderr)
    return PROBLEMS.rows(problems)


def _patched(model: Model, name: str, rows: list[Row], params: PatchingParams) -> Iterator[Rows]:
    arch = model.arch
    on_all_rows = Measurements(model, rows, name)
    if not on_all_rows.performance.has_gap or not arch.n_layers:
        yield _summary_row(on_all_rows, 0, NO_CIRCUIT)
        return
    measured = on_all_rows.sampled(params.rows)
    head_rows, circuit = patch_heads(measured, PATCH_SITES, params)
    yield head_rows
    yield _mlp_rows(measured)
    yield _edge_rows(measured, circuit.heads, arch.resolve_auto("patching.edges", params.edges))
    yield _position_rows(measured, circuit.heads)
    yield _summary_row(on_all_rows, len(measured.rows), circuit)


def _task_tables(model: Model, task: Task, params: PatchingParams, memo: Memo) -> Iterator[Rows]:
    rows, problems = encode_task(task, model.vocabulary, model.arch.context)
    if not rows:  # the model could run none of them
        yield _problem_rows(task, problems)
        yield SUMMARY.rows([dict.fromkeys(SUMMARY.columns) | {"task": task.name, "prompts": 0}])
        return
    *tables, summary = memo.rows(
        TABLES, (task.name, rows), partial(_patched, model, task.name, rows, params)
    )
    (row,) = records(summary.data.to_pandas())
    hints = [] if performance_in(row).is_solved else space_hints(task, model.vocabulary)
    yield from (_problem_rows(task, problems + hints), *tables, summary)


def analyse(model: Model, tasks: list[Task], params: PatchingParams, memo: Memo) -> Iterator[Rows]:
    for table in TABLES:
        yield table.rows()  # so that each is written, even if no task adds to it
    for task in progress("patching", tasks, "task"):
        yield from _task_tables(model, task, params, memo)
