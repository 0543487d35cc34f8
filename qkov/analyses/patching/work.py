"""For each task: whether the model can do it, which heads carry it, and how they are linked.

A row's *lead* is the log-probability of `answer` less that of `versus`. The *gap* is the mean lead
after the texts less that after the contrasts, and every effect is a share of it.
"""

import sys
from collections.abc import Iterator, Mapping
from functools import partial

from qkov.analyses.patching.batch import PATCH_SITES, HeadPosition, HeadSite, PatchBatch
from qkov.analyses.patching.edges import edge_effects
from qkov.analyses.patching.measure import Measurements
from qkov.analyses.patching.params import PatchingParams
from qkov.analyses.patching.schema import EDGES, HEADS, MLPS, POSITIONS, PROBLEMS, SUMMARY
from qkov.engine.effects import Effect, strongest
from qkov.inputs.tasks import Problem, Row, Task, encode_task, space_hints
from qkov.measures.tasks import performance_in
from qkov.models.run.model import Model
from qkov.runtime.progress import progress
from qkov.store.memo import Memo
from qkov.store.run import records
from qkov.store.table import Rows

TABLES = (SUMMARY, HEADS, MLPS, EDGES, POSITIONS, PROBLEMS)
POSITION_HEADS = 8  # so many of the strongest heads are also patched one position at a time,
MOST_POSITIONS = 12  # at so many of the last positions
MOST_PRINTED = 20  # of a task's problems


def _mlp_rows(measured: Measurements) -> Rows:
    """All are run: there are few, and gradients are a poor guide to them."""
    effects = measured.output_effects(measured.model.arch.mlps())
    direct = measured.direct_shares
    rows = [
        {"task": measured.name, "layer": mlp.layer, **effect._asdict(), "direct": direct[mlp]}
        for mlp, effect in effects.items()
    ]
    return MLPS.rows(rows)


def head_rows(measured: Measurements, effects: Mapping[HeadSite, Effect]) -> Rows:
    direct = measured.direct_shares
    rows = [
        {
            "task": measured.name,
            **head._asdict(),
            "site": site,
            **effect._asdict(),
            "direct": direct[head],
        }
        for (head, site), effect in effects.items()
    ]
    return HEADS.rows(rows)


def _position_rows(measured: Measurements, effects: Mapping[HeadSite, Effect]) -> Rows:
    """Where in the text the heads with the strongest outputs do their work."""

    def example_token(from_end: int) -> str:
        row = next(row for row in measured.rows if row.tail_length > from_end)
        return measured.model.vocabulary.labels[row.text[-1 - from_end]]

    # Only the tail, from the first token that differs, has anything to patch.
    n_positions = min(MOST_POSITIONS, max(row.tail_length for row in measured.rows))
    outputs = {
        head: one.effect for (head, site), one in effects.items() if site == "output" and one.exact
    }
    heads = strongest(outputs)[:POSITION_HEADS]
    targets = [HeadPosition(head, from_end) for head in heads for from_end in range(n_positions)]
    by_position = measured.patched("positions", targets, PatchBatch.position_patch)
    rows = [
        {
            "task": measured.name,
            **head._asdict(),
            "from_end": from_end,
            "token": example_token(from_end),
            **effect._asdict(),
        }
        for (head, from_end), effect in by_position.items()
    ]
    return POSITIONS.rows(rows)


def _summary_row(measured: Measurements, n_patched: int) -> Rows:
    vocabulary = measured.model.vocabulary
    example = measured.rows[0]
    row = {
        "task": measured.name,
        **measured.performance._asdict(),
        "patched": n_patched,
        "example_text": vocabulary.text_of(example.text),
        "example_contrast": vocabulary.text_of(example.contrast),
        "example_answer": vocabulary.labels[example.answer[0]],
        "example_versus": vocabulary.labels[example.versus[0]],
        "answer_tokens": len(example.answer),
        "versus_tokens": len(example.versus),
    }
    return SUMMARY.rows([row])


def _problem_rows(task: Task, problems: list[Problem]) -> Rows:
    """A task's problems, which are printed too."""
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
        yield _summary_row(on_all_rows, 0)
        return
    measured = on_all_rows.sampled(params.rows)
    budget = arch.resolve_auto("patching.budget", params.budget)
    effects = measured.site_effects(PATCH_SITES, budget, params.negligible)
    edges = edge_effects(measured, arch.resolve_auto("patching.edges", params.edges))
    yield head_rows(measured, effects)
    yield _mlp_rows(measured)
    yield EDGES.rows(edges.assign(task=name))
    yield _position_rows(measured, effects)
    yield _summary_row(on_all_rows, len(measured.rows))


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
