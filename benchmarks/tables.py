"""What the tables stage costs beyond its kernel."""

from collections.abc import Iterator

from benchmarks.inputs import spread
from benchmarks.lines import Line
from benchmarks.processes import Measured
from benchmarks.stage import run_tables
from qkov.circuits.architecture import Architecture


def lines(quick: bool) -> Iterator[Line]:
    heads = spread(Architecture.load().heads(), 1 if quick else 8)
    sources: int | str = 64 if quick else "all"
    stage, agrees = run_tables(heads, sources, 10)
    work = f"Tables stage, {len(heads)} heads"
    kernel = Measured(seconds=stage.answer)
    note = f"{sources} sources; the whole process, with start-up, the bigram table and Parquet"
    yield Line(work, "its own kernel time", stage, kernel, "time", 1.3, agrees, note)
