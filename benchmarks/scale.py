"""How the tables stage grows with sources, heads, k and the vocabulary."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.inputs import spread
from benchmarks.lines import Line
from benchmarks.processes import Measured, call
from benchmarks.random_model import write_random_model
from benchmarks.stage import run_tables
from qkov.core.architecture import Architecture
from qkov.core.heads import Head

FLAT_MEMORY = 1.25  # the most growth that counts as none
VOCAB, D_HEAD, MOST_BYTES = 150_000, 128, 4 * 10**9


def lines(quick: bool) -> Iterator[Line]:
    yield from _growth(*((1, 16) if quick else (4, 2777)))
    yield _large_vocabulary(*((32, 16) if quick else (1024, 5000)))


def _growth(n_heads: int, sources: int) -> Iterator[Line]:
    every = Architecture.load().heads()
    few, many = spread(every, n_heads), spread(every, 10 * n_heads)
    base, base_agrees = run_tables(few, sources, 10)
    name = f"{len(few)} heads, {sources:,} sources, k=10"
    for work, heads, count, k in (
        (f"Tables, {10 * sources:,} sources", few, 10 * sources, 10),
        (f"Tables, {len(many)} heads", many, sources, 10),
        ("Tables, k=100", few, sources, 100),
    ):
        grown, agrees = run_tables(heads, count, k)
        note = f"in the kernel: {grown.answer:.2f} s against {base.answer:.2f} s"
        yield Line(work, name, grown, base, "time", 10, agrees and base_agrees, note)
        yield Line(work, name, grown, base, "memory", FLAT_MEMORY)


def _large_vocabulary(d_model: int, sources: int) -> Line:
    with TemporaryDirectory() as scratch:
        call(write_random_model, Path(scratch), VOCAB, d_model, D_HEAD)
        stage, agrees = run_tables([Head(0, 0), Head(0, 1)], sources, 10, Path(scratch))
    work, limit = f"Tables, vocabulary {VOCAB:,}", Measured(peak=MOST_BYTES)
    note = f"random factors, d_model {d_model}, d_head {D_HEAD}, 2 heads, {sources:,} sources"
    return Line(work, "the memory allowed", stage, limit, "memory", 1, agrees, note)
