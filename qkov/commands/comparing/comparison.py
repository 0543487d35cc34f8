"""Everything that differs between two runs."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from qkov.commands.comparing.heads import HeadChanges, compare_heads
from qkov.commands.comparing.kinship import Kinship, kinship
from qkov.commands.comparing.prompts import PromptChange, compare_prompts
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
from qkov.runtime.errors import QkovError
from qkov.store.parquet import read_origin
from qkov.store.stored import reading


@dataclass(frozen=True)
class Details:
    """What only the tables can tell."""

    kin: Kinship
    tokens: SharedTokens
    heads: HeadChanges
    rows: list[RowChanges]
    prompts: list[PromptChange]
    others: list[str]  # further tables whose rows differ

    @property
    def paired_prompts(self) -> list[PromptChange]:
        """Those in both runs that changed, the largest move of a push first."""
        paired = [one for one in self.prompts if one.a and one.b and one.changed]
        return sorted(paired, key=lambda one: -one.pushes["moved"].max() if len(one.pushes) else 0)


@dataclass(frozen=True)
class Comparison:
    a: Snapshot
    b: Snapshot
    details: Details | None  # None if either run's tables are missing


def _require_tables(run: Snapshot) -> None:
    if not run.missing:
        return
    present = {name.partition("/")[0] for name in run.files}
    lacking = (x if x.partition("/")[0] in present else x.partition("/")[0] for x in run.missing)
    folders = listing(dict.fromkeys(f"data/{name}" for name in lacking))
    name = visible(run.name, False)
    problem = (
        f"The workspace lacks outputs in {folders}. Run `dvc repro` or `dvc pull`."
        if run.name == WORKSPACE
        else f"{name}: outputs in {folders} are not in DVC's cache. Get them with --fetch, or "
        "`dvc fetch --all-commits` (`dvc exp pull` for an experiment), or check it out and "
        "run `dvc repro`."
    )
    raise QkovError(f"{problem} With --allow-missing, only parameters and metrics are compared.")


def _batches(file: Path) -> Iterator[pa.RecordBatch]:
    with reading(file):
        yield from pq.ParquetFile(file).iter_batches()


def _differs(a: Snapshot, b: Snapshot, name: str) -> bool:
    """In its rows. The metadata changes with every parameter of the table's stage."""
    if a.same_file(b, name):
        return False
    if len({pq.read_metadata(run.files[name]).num_rows for run in (a, b)}) > 1:
        return True
    return not all(map(pa.RecordBatch.equals, _batches(a.files[name]), _batches(b.files[name])))


def compare_runs(a: Snapshot, b: Snapshot, allow_missing: bool = False) -> Comparison:
    if allow_missing and (a.missing or b.missing):
        return Comparison(a, b, None)
    _require_tables(a)
    _require_tables(b)
    for file in (x for run in (a, b) for name, x in run.files.items() if name.endswith(".parquet")):
        read_origin(file)  # so that a damaged one is named, whichever part would come to read it
    kin, tokens = kinship(a, b), SharedTokens(a, b)
    names = TITLES if kin.heads_correspond and a.arch.n_layers else [WITHOUT_HEADS]
    rest = sorted(name for name in {*a.files} & {*b.files} - {*NEEDED} if name.endswith(".parquet"))
    details = Details(
        kin,
        tokens,
        compare_heads(a, b, kin.heads_correspond),
        [compare_rows(a, b, name, tokens) for name in names],
        compare_prompts(a, b, kin),
        [name.removesuffix(".parquet") for name in rest if _differs(a, b, name)],
    )
    return Comparison(a, b, details)
