"""Everything that differs between two runs."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from qkov.commands.comparing.graphs import GRAPH_TABLES, GraphChange, compare_graphs, read_graphs
from qkov.commands.comparing.heads import ROLES, HeadChanges, Kinship, compare_heads, kinship
from qkov.commands.comparing.neurons import LAYERS, trust_by_layer
from qkov.commands.comparing.prompts import PROMPT_TABLES, PromptChange, compare_prompts
from qkov.commands.comparing.rows import (
    TITLES,
    WITHOUT_HEADS,
    RowChanges,
    SharedTokens,
    compare_rows,
)
from qkov.commands.comparing.snapshot import NEEDED, WORKSPACE, Snapshot
from qkov.report.markdown import listing
from qkov.report.tokens import visible
from qkov.report.trace.tables import TRACE_TABLES
from qkov.runtime.errors import QkovError
from qkov.store.parquet import read_origin
from qkov.store.stored import reading

ROW_TABLES = sorted(TITLES, key=lambda table: table.startswith("examples/"))  # in stages' order
DETAILED_TABLES = (ROLES, *ROW_TABLES, *PROMPT_TABLES, *GRAPH_TABLES)  # each has a part of its own
DETAILED = (*NEEDED, *(f"{table}.parquet" for table in DETAILED_TABLES))


@dataclass(frozen=True)
class Details:
    """What only the tables can tell, as far as both runs have them."""

    kin: Kinship
    tokens: SharedTokens
    heads: HeadChanges
    rows: list[RowChanges]
    prompts: list[PromptChange] | None  # None unless both runs have the stage's tables
    graphs: list[GraphChange] | None  # None unless both runs have that stage's tables
    neurons: pd.DataFrame  # the trust by layer, if it moved
    others: list[str]  # further tables whose rows differ
    lacking: dict[str, list[str]]  # by run: the outputs that could not be compared

    @property
    def paired_prompts(self) -> list[PromptChange]:
        """The changed prompts that both runs have, the largest move of a push first."""
        prompts = self.prompts or []
        paired = [prompt for prompt in prompts if prompt.a and prompt.b and prompt.changed]
        return sorted(paired, key=lambda prompt: prompt.largest_move, reverse=True)

    @property
    def paired_graphs(self) -> list[GraphChange]:
        """The changed graphs that both runs have."""
        return [graph for graph in self.graphs or [] if graph.a and graph.b and graph.changed]


@dataclass(frozen=True)
class Comparison:
    a: Snapshot
    b: Snapshot
    details: Details | None  # None if either run has not even its factors at hand


def _require_tables(run: Snapshot) -> None:
    if not run.missing:
        return
    outputs = listing(run.missing)
    if run.name == WORKSPACE:
        problem = f"The workspace lacks outputs in {outputs}. Run `dvc repro` or `dvc pull`."
    elif "data/factor" not in run.outputs:
        problem = (
            f"{visible(run.name, spaces=False)} has no results: it was saved before any were in "
            "dvc.lock. Run `dvc repro`, commit with `git add -A` and `git commit`, and compare "
            "later runs with that commit."
        )
    else:
        problem = (
            f"{visible(run.name, spaces=False)}: outputs in {outputs} are not in DVC's cache. Get "
            "them with --fetch, or `dvc fetch --all-commits` (`dvc exp pull` for an experiment), "
            "or check it out and run `dvc repro`."
        )
    raise QkovError(f"{problem} With --allow-missing, only parameters and metrics are compared.")


def _require_readable(run: Snapshot) -> None:
    """Open every table now, so that a damaged one is named whichever part would read it."""
    for name in run.table_files:
        read_origin(run.files[name])


def _batches(file: Path) -> Iterator[pa.RecordBatch]:
    with reading(file):
        yield from pq.ParquetFile(file).iter_batches()


def _differs(a: Snapshot, b: Snapshot, name: str) -> bool:
    """Whether a table's rows differ. Its metadata changes with every parameter of its stage."""
    if a.same_file(b, name):
        return False
    if pq.read_metadata(a.files[name]).num_rows != pq.read_metadata(b.files[name]).num_rows:
        return True
    return not all(map(pa.RecordBatch.equals, _batches(a.files[name]), _batches(b.files[name])))


def _other_tables_that_differ(a: Snapshot, b: Snapshot) -> list[str]:
    in_both = set(a.table_files) & set(b.table_files)
    others = sorted(
        in_both - {*DETAILED, *(f"{table}.parquet" for table in (*TRACE_TABLES, LAYERS))}
    )
    return [name.removesuffix(".parquet") for name in others if _differs(a, b, name)]


def compare_runs(a: Snapshot, b: Snapshot, allow_missing: bool = False) -> Comparison:
    if allow_missing and (a.missing or b.missing):
        return Comparison(a, b, details=None)
    _require_tables(a)
    _require_tables(b)
    _require_readable(a)
    _require_readable(b)
    kin = kinship(a, b)
    tokens = SharedTokens(a, b)
    tables = list(TITLES) if kin.heads_correspond and a.arch.n_layers else [WITHOUT_HEADS]
    in_both = [table for table in tables if a.has(table) and b.has(table)]
    have_prompts = a.has(*PROMPT_TABLES) and b.has(*PROMPT_TABLES)
    graphs = None
    if a.has(*GRAPH_TABLES) and b.has(*GRAPH_TABLES):
        graphs = compare_graphs(read_graphs(a), read_graphs(b), kin.heads_correspond)
    details = Details(
        kin=kin,
        tokens=tokens,
        heads=compare_heads(a, b, kin.heads_correspond),
        rows=[compare_rows(a, b, table, tokens) for table in in_both],
        prompts=compare_prompts(a, b, kin) if have_prompts else None,
        graphs=graphs,
        neurons=trust_by_layer(a, b),
        others=_other_tables_that_differ(a, b),
        lacking={run.name: run.lacks(DETAILED) for run in (a, b)},
    )
    return Comparison(a, b, details)
