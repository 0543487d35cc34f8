"""The top 10 in every row of one circuit, beside torch, FAISS and the bare matrix product."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from benchmarks.agreement import same_top_k
from benchmarks.inputs import circuit, sample, spread
from benchmarks.lines import Line
from benchmarks.processes import Timed, measure, timed
from qkov.core.factors import Factors
from qkov.kernels.selfrank import self_rank
from qkov.kernels.topk import top_k

K = 10
CHUNKS = (32, 64, 128, 256, 512, 1024)
GEMM_SHAPES = ((2048, 2048, 2048), (1024, 1024, 1024), (4096, 512, 1024), (1024, 64, 1024))


def lines(quick: bool) -> Iterator[Line]:
    factors = Factors.load()
    head = spread(factors.weights.arch.heads(), 5)[-2]
    flops = measure(gemm_peak, quick).answer
    for kind in ("qk",) if quick else ("qk", "ov"):
        rows, columns = circuit(factors, head, kind)
        rows = rows[sample(len(rows), 1024 if quick else len(rows))]
        yield from _compare(f"Top-{K}, {head} {kind.upper()}", rows, columns, flops, quick)


def _compare(work: str, rows: Tensor, columns: Tensor, flops: float, quick: bool) -> Iterator[Line]:
    """The rows are in random order, so the first of them are a fair sample."""
    count = min(len(rows), 64 if quick else 8192)
    with TemporaryDirectory() as scratch:
        file = Path(scratch, "circuit.safetensors")
        save_file({"rows": rows, "columns": columns}, file)
        ours = measure(with_qkov, file)
        scores, ids = (part[:count] for part in ours.answer)

        def beside(name: str, function: Callable[..., Timed], target: float) -> Line:
            peer = measure(function, file, count)
            peer_ids, setting = peer.answer
            agrees = same_top_k(rows[:count], columns, (scores, ids), peer_ids)
            peer = replace(peer, seconds=peer.seconds * len(rows) / count)
            note = f"peer timed on {count:,} of {len(rows):,} rows and scaled{setting}"
            return Line(work, name, ours, peer, "faster", target, agrees, note)

        yield beside("chunked (A @ B).topk", with_torch, 4.5)
        if find_spec("faiss"):
            yield beside("FAISS IndexFlatIP", with_faiss, 2)
        else:
            note = "faiss-cpu is not installed"
            yield Line(work, "FAISS IndexFlatIP", ours, None, "faster", 2, note=note)
    needed = 2 * rows.numel() * len(columns)
    limit = replace(ours, seconds=needed / flops, peak=0)
    note = f"{needed / 1e9:.0f} GFLOP at {flops / 1e9:.0f} GFLOP/s, the best of torch and numpy"
    yield Line(work, "float32 GEMM peak", ours, limit, "time", 1.25, note=note)
    yield Line(work, "the same, the screen's aim", ours, limit, "time", 0.7)


def compile_kernels() -> Timed:
    """Fill numba's cache, as the first run of the pipeline does."""
    rows, columns = torch.randn(1024 * torch.get_num_threads(), 16), torch.randn(4096, 16)
    for part in (rows, rows[:1]):
        top_k(part, columns, 1)
    self_rank(rows[:1], columns, torch.tensor([0]), 1)
    return 0.0, None


def with_qkov(file: Path) -> Timed:
    rows, columns = _load(file)
    return timed(lambda: top_k(rows, columns, K), repeats=3)


def with_torch(file: Path, count: int) -> Timed:
    rows, columns = _load(file)

    def run(n: int, chunk: int) -> Tensor:
        return torch.cat([(part @ columns.T).topk(K).indices for part in rows[:n].split(chunk)])

    chunk = min(CHUNKS, key=lambda size: timed(partial(run, min(count, 1024), size))[0])
    seconds, ids = timed(partial(run, count, chunk))
    return seconds, (ids, f"; the best chunk has {chunk} rows")


def with_faiss(file: Path, count: int) -> Timed:
    import faiss

    rows, columns = _load(file)
    index = faiss.IndexFlatIP(columns.shape[1])
    index.add(columns.numpy())
    seconds, (_, ids) = timed(lambda: index.search(rows[:count].numpy(), K), repeats=2)
    return seconds, (torch.from_numpy(ids), "")


def gemm_peak(quick: bool) -> Timed:
    """The answer is in FLOP/s."""
    rates = []
    for (n, d, m), library in product(GEMM_SHAPES[-1:] if quick else GEMM_SHAPES, (torch, np)):
        a, b, out = (library.asarray(torch.randn(shape)) for shape in ((n, d), (d, m), (n, m)))
        seconds, _ = timed(partial(library.matmul, a, b, out=out), repeats=8)
        rates.append(2 * n * d * m / seconds)
    return 0.0, max(rates)


def _load(file: Path) -> tuple[Tensor, Tensor]:
    tensors = load_file(file)
    return tensors["rows"], tensors["columns"]
