"""The top 10 in every row of a spread of circuits, beside torch, FAISS and the bare product."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from benchmarks.agreement import same_top_k
from benchmarks.inputs import circuit, sample, spread
from benchmarks.lines import Line
from benchmarks.processes import Timed, measure, timed
from qkov.circuits.circuit import EVERY
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.kernels.topk import self_rank, top_k
from qkov.measures.description import Description, load_description

K = 10
HEADS = 6
PEER_ENTRIES = 2 * 10**8  # of each table, that a peer is timed on
CHUNKS = (32, 64, 128, 256, 512, 1024)  # rows at once, of which torch gets its best
GEMM_SHAPES = ((2048, 2048, 2048), (1024, 1024, 1024), (4096, 512, 1024), (1024, 64, 1024))


def _fitted(factors: Factors, description: Description, head: Head) -> tuple[Tensor, Tensor]:
    return description.lift(factors, head).scanned_factors(EVERY)


def lines(quick: bool) -> Iterator[Line]:
    """Times are means over the circuits."""
    factors = Factors.load()
    description = load_description()
    heads = spread(factors.arch.heads(), 1 if quick else HEADS)
    flops = measure(gemm_peak, quick)
    kinds = {"raw": [partial(circuit, factors, *side) for side in product(heads, ("qk", "ov"))]}
    if description:
        kinds["fitted"] = [partial(_fitted, factors, description, head) for head in heads]
    for kind, makers in kinds.items():
        with TemporaryDirectory() as scratch:
            files = [Path(scratch, f"{n}.safetensors") for n in range(len(makers))]
            for file, make in zip(files, makers, strict=True):
                rows, columns = make()
                rows = rows[sample(len(rows), 1024 if quick else len(rows))]
                save_file({"rows": rows, "columns": columns}, file)
            yield from _compare(f"Top-{K}, {len(files)} {kind} tables", files, flops.answer, quick)


def _each(function: Callable[..., Timed], files: list[Path], *arguments: int) -> Timed:
    times, answers = zip(*(function(file, *arguments) for file in files), strict=True)
    return mean(times), (times, answers)


def _compare(work: str, files: list[Path], flops: float, quick: bool) -> Iterator[Line]:
    """The rows are in random order, so the first of them are a fair sample."""
    rows, columns = _load(files[0])
    count = min(len(rows), 64 if quick else PEER_ENTRIES // len(columns))
    ours = measure(_each, with_qkov, files)
    times, answers = ours.answer

    def beside(name: str, function: Callable[..., Timed], target: float) -> Line:
        peer = measure(_each, function, files, count)
        _, peer_answers = peer.answer
        agrees = True
        for file, (scores, ids), peer_ids in zip(files, answers, peer_answers, strict=True):
            left, right = _load(file)
            agrees &= same_top_k(left[:count], right, (scores[:count], ids[:count]), peer_ids)
        peer = replace(peer, seconds=peer.seconds * len(rows) / count)
        note = f"peer timed on {count:,} of {len(rows):,} rows and scaled"
        return Line(work, name, ours, peer, "faster", target, agrees, note)

    yield beside("chunked (A @ B).topk", with_torch, 4.5)
    if find_spec("faiss"):
        yield beside("FAISS IndexFlatIP", with_faiss, 2)
    else:
        note = "faiss-cpu is not installed"
        yield Line(work, "FAISS IndexFlatIP", ours, None, "faster", 2, note=note)
    needed = 2 * rows.numel() * len(columns)
    limit = replace(ours, seconds=needed / flops, peak=0)
    note = (
        f"{needed / 1e9:.0f} GFLOP at {flops / 1e9:.0f} GFLOP/s, the best of torch and numpy; "
        f"qkov took from {min(times):.2f} to {max(times):.2f} s"
    )
    yield Line(work, "float32 GEMM peak", ours, limit, "time", 0.7, note=note)


def compile_kernels() -> Timed:
    """Fill numba's cache, as the first run of the pipeline does."""
    rows = torch.randn(1024 * torch.get_num_threads(), 16)  # enough for the 8-bit screen
    columns = torch.randn(4096, 16)
    for part in (rows, rows[:1]):
        top_k(part, columns, 1)
    self_rank(rows[:1], columns, torch.tensor([0]), 1)
    return 0.0, None


def with_qkov(file: Path) -> Timed:
    rows, columns = _load(file)
    return timed(lambda: top_k(rows, columns, K), repeats=2)


def with_torch(file: Path, count: int) -> Timed:
    rows, columns = _load(file)

    def run(n: int, chunk: int) -> Tensor:
        return torch.cat([(part @ columns.T).topk(K).indices for part in rows[:n].split(chunk)])

    def trial_seconds(chunk: int) -> float:
        seconds, _ = timed(partial(run, min(count, max(CHUNKS)), chunk))
        return seconds

    return timed(partial(run, count, min(CHUNKS, key=trial_seconds)))


def with_faiss(file: Path, count: int) -> Timed:
    import faiss

    rows, columns = _load(file)
    index = faiss.IndexFlatIP(columns.shape[1])
    index.add(columns.numpy())
    seconds, (_, ids) = timed(lambda: index.search(rows[:count].numpy(), K), repeats=2)
    return seconds, torch.from_numpy(ids)


def gemm_peak(quick: bool) -> Timed:
    """The answer is in FLOP/s."""
    rates = []
    for (n, d, m), library in product(GEMM_SHAPES[-1:] if quick else GEMM_SHAPES, (torch, np)):
        left = library.asarray(torch.randn(n, d))
        right = library.asarray(torch.randn(d, m))
        out = library.asarray(torch.randn(n, m))
        seconds, _ = timed(partial(library.matmul, left, right, out=out), repeats=8)
        rates.append(2 * n * d * m / seconds)
    return 0.0, max(rates)


def _load(file: Path) -> tuple[Tensor, Tensor]:
    tensors = load_file(file)
    return tensors["rows"], tensors["columns"]
