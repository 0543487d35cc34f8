"""The real tables stage, in a temporary project."""

import json
import runpy
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch
from torch import Tensor

from benchmarks.agreement import same_top_k
from benchmarks.inputs import circuit, spread
from benchmarks.processes import ROOT, Measured, call, timed
from qkov.circuits.architecture import FACTORS
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.kernels import cpu
from qkov.measures.corpus import CORPUS_STATS
from qkov.params.reading import read_yaml
from qkov.store.parquet import read_table

STAGE = ROOT / "stages/tables.py"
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
    params = {"heads": list(map(str, heads)), "sources": sources, "top_k": k}
    usual = read_yaml(ROOT / "params.yaml")["tables"]
    with project() as folder:
        (folder / "params.yaml").write_text(json.dumps({"tables": usual | params}))
        measured = call(_kernel_seconds, folder=folder)
        agrees = all(matches_dense(folder, heads[-1], kind, k) for kind in ("qk", "ov"))
    return measured, agrees


def _kernel_seconds() -> float:
    """Run the stage on the project in which this process was started."""
    kernel = cpu.top_k
    times = []

    def timed_kernel(rows: Tensor, columns: Tensor, k: int) -> tuple[Tensor, Tensor]:
        seconds, result = timed(lambda: kernel(rows, columns, k))
        times.append(seconds)
        return result

    with patch.object(cpu, "top_k", timed_kernel):
        runpy.run_path(str(STAGE), run_name="__main__")
    return sum(times)


def matches_dense(folder: Path, head: Head, kind: str, k: int) -> bool:
    filters = [(name, "==", value) for name, value in head._asdict().items()]
    table = read_table(folder / f"data/tables/{kind}.parquet", filters=filters)
    sources = spread(sorted(set(table["source_id"].tolist())), CHECKED_SOURCES)
    table = table[table["source_id"].isin(sources)].sort_values(["source_id", "rank"])
    scores = torch.tensor(table["score"].tolist()).view(-1, k)
    ids = torch.tensor(table["token_id"].tolist()).view(-1, k)
    rows, columns = circuit(Factors.load(folder / FACTORS), head, kind)
    dense_ids = (rows[sources] @ columns.T).topk(k).indices
    return same_top_k(rows[sources], columns, (scores, ids), dense_ids)
