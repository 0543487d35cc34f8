"""The self-rank measures for every token of every head, beside dense rows and a count."""

from collections.abc import Iterator

import torch
from torch import Tensor

from benchmarks.inputs import circuit, sample, spread
from benchmarks.lines import Line
from benchmarks.processes import Timed, measure, timed
from qkov.circuits.architecture import Architecture
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors

K = 5
CHUNK = 64  # dense rows at once
NEAR_TIES = 1  # sampled tokens of a head that the order of summation may move across a rank


def lines(quick: bool) -> Iterator[Line]:
    arch = Architecture.load()
    heads = spread(arch.heads(), 2) if quick else arch.heads()
    every = torch.arange(1024 if quick else arch.vocab)
    sampled = spread(heads, 8)
    tokens = sample(arch.vocab, 64 if quick else 512)
    ours = measure(with_qkov, heads, every, sampled, tokens)
    peer = measure(with_dense_rows, len(heads), len(every), sampled, tokens)
    agrees = all(
        abs(measures[name] - share) * len(tokens) < NEAR_TIES + 0.5
        for measures, dense in zip(ours.answer, peer.answer, strict=True)
        for name, share in dense.items()
    )
    work = f"Self-rank, {len(heads)} heads"
    note = f"{len(every):,} tokens; peer timed on {len(tokens)} in {len(sampled)} heads, and scaled"
    yield Line(work, "dense rows and a count", ours, peer, "faster", 15, agrees, note)


def with_qkov(heads: list[Head], every: Tensor, sampled: list[Head], tokens: Tensor) -> Timed:
    factors = Factors.load()

    def measures(chosen: list[Head], ids: Tensor) -> list[dict[str, float]]:
        return [factors.ov(head).copying(ids, K) for head in chosen]

    answer = measures(sampled, tokens)
    seconds, _ = timed(lambda: measures(heads, every))
    return seconds, answer


def with_dense_rows(n_heads: int, n_tokens: int, sampled: list[Head], tokens: Tensor) -> Timed:
    """Forming a head's factors is counted once, as it is for qkov. Only the rows are scaled."""
    factors = Factors.load()

    def time_head(head: Head) -> tuple[float, dict[str, float]]:
        forming, (values, outputs) = timed(lambda: circuit(factors, head, "ov"))
        counting, shares = timed(lambda: _shares(values, outputs, tokens))
        return forming + counting * n_tokens / len(tokens), shares

    seconds, answer = zip(*map(time_head, sampled), strict=True)
    return sum(seconds) * n_heads / len(sampled), answer


def _shares(values: Tensor, outputs: Tensor, tokens: Tensor) -> dict[str, float]:
    above_parts = []
    below_parts = []
    for part in tokens.split(CHUNK):
        dense = values[part] @ outputs.T
        diagonal = dense.gather(1, part[:, None])
        above_parts.append((dense > diagonal).sum(1, dtype=torch.int32))
        below_parts.append((dense < diagonal).sum(1, dtype=torch.int32))
    above = torch.cat(above_parts)
    below = torch.cat(below_parts)
    hits = {"top1_self": above == 0, "topk_self": above < K, "bottomk_self": below < K}
    return {name: float(hit.double().mean()) for name, hit in hits.items()}
