"""The real tables stage, in a temporary project."""

import json
import runpy
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch

from benchmarks.agreement import same_top_k
from benchmarks.inputs import CORPUS_STATS, circuit, spread
from benchmarks.processes import Measured, call, timed
from qkov.circuits.architecture import FACTORS
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.kernels import cpu
from qkov.store.parquet import read_table

STAGE = Path("stages/tables.py")
CHECKED_SOURCES = 64


@contextmanager
def project() -> Iterator[Path]:
    """An empty project whose inputs, which the stage only reads, are this project's."""
    with TemporaryDirectory() as scratch:
        Path(scratch, "data").mkdir()
        for folder in (FACTORS, CORPUS_STATS):
            Path(scratch, folder).symlink_to(folder.resolve())
        yield Path(scratch)


def run_tables(heads: list[Head], sources: int | str, k: int) -> tuple[Measured, bool]:
    """The whole process, whose answer is its seconds in the kernel, and whether it was right."""
    params = {"heads": list(map(str, heads)), "sources": sources, "top_k": k, "bigrams": "auto"}
    with project() as folder:
        (folder / "params.yaml").write_text(json.dumps({"tables": params}))
        measured = call(_run, folder)
        return measured, all(matches_dense(folder, heads[-1], kind, k) for kind in ("qk", "ov"))


def _run(folder: Path) -> float:
    script, kernel, times = STAGE.resolve(), cpu.top_k, []

    def timed_kernel(*args: Any) -> Any:
        seconds, result = timed(lambda: kernel(*args))
        times.append(seconds)
        return result

    with chdir(folder), patch.object(cpu, "top_k", timed_kernel):
        runpy.run_path(str(script), run_name="__main__")
    return sum(times)


def matches_dense(folder: Path, head: Head, kind: str, k: int) -> bool:
    filters = [(name, "==", value) for name, value in head._asdict().items()]
    table = read_table(folder / f"data/tables/{kind}.parquet", filters=filters)
    sources = spread(sorted(set(table["source_id"].tolist())), CHECKED_SOURCES)
    table = table[table["source_id"].isin(sources)].sort_values(["source_id", "rank"])
    scores, ids = (torch.tensor(table[name].tolist()).view(-1, k) for name in ("score", "token_id"))
    rows, columns = circuit(Factors.load(folder / FACTORS), head, kind)
    dense_ids = (rows[sources] @ columns.T).topk(k).indices
    return same_top_k(rows[sources], columns, (scores, ids), dense_ids)
