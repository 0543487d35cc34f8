"""How the tables stage grows with sources, heads and k, and a run with a large vocabulary."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.inputs import spread
from benchmarks.lines import Line
from benchmarks.processes import Measured, call
from benchmarks.projects import every_stage, new_project
from benchmarks.random_model import write_random_model
from benchmarks.stage import matches_dense, run_tables
from qkov.circuits.architecture import Architecture
from qkov.circuits.components import Head

FLAT_MEMORY = 1.25  # the most growth that counts as none
VOCAB = 262_144
D_MODEL = 256
MOST_BYTES = 10 * 10**9


def lines(quick: bool) -> Iterator[Line]:
    """A small run, and then three with ten times its sources, its heads or its k."""
    n_heads = 1 if quick else 4
    sources = 16 if quick else 2777
    every_head = Architecture.load().heads()
    few = spread(every_head, n_heads)
    many = spread(every_head, 10 * n_heads)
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


def large_vocabulary(quick: bool) -> Iterator[Line]:
    work = f"Vocabulary {VOCAB:,}"
    limit = Measured(peak=MOST_BYTES)
    if quick:
        yield Line(work, "the memory allowed", Measured(), None, "memory", 1, note="no quick size")
        return
    with TemporaryDirectory() as scratch:
        model = Path(scratch, "model")
        folder = Path(scratch, "project")
        call(write_random_model, model, VOCAB, D_MODEL)
        params = new_project(folder, str(model)) / "params.yaml"
        # So few heads would each get nearly every token as a source, which takes far longer.
        params.write_text(params.read_text().replace("sources: likely", "sources: 500"))
        whole = call(every_stage, "cpu", folder=folder)
        agrees = all(matches_dense(folder, head, "ov", 10) for head in (Head(0, 0), Head(1, 1)))
    note = f"every stage, on a random Gemma 3 of 2 layers, d_model {D_MODEL} and d_head 256"
    yield Line(work, "the memory allowed", whole, limit, "memory", 1, agrees, note)
