"""Every token's rows, in files that the explorer loads one at a time."""

import math

import numpy as np

from qkov.report.explorer.ranked import RankedTable
from qkov.report.explorer.values import script
from qkov.store.atomic import write_bytes
from qkov.store.run import Run

SHARDS = "tokens/shards"
SHARD_TOKENS = 1024
DIGITS = 1  # of a score: these files are much of the explorer's size


def _shard(qk: RankedTable, ov: RankedTable, number: int) -> list[list[object]]:
    """For each of its tokens, a list of: a head's number, its QK entries and its OV entries."""
    rows = np.flatnonzero(ov.sources // SHARD_TOKENS == number)  # both tables have the same rows
    places = (ov.sources[rows] % SHARD_TOKENS).tolist()
    contents = zip(
        ov.heads[rows].tolist(), qk.entries(rows, DIGITS), ov.entries(rows, DIGITS), strict=True
    )
    shard: list[list[object]] = [[] for _ in range(SHARD_TOKENS)]
    for place, content in zip(places, contents, strict=True):
        shard[place].append(content)
    return shard


def write_shards(run: Run) -> None:
    qk = RankedTable(run, "tokens/qk")
    ov = RankedTable(run, "tokens/ov")
    for number in range(math.ceil(run.arch.vocab / SHARD_TOKENS)):
        name = f"tokens-{number}"
        write_bytes(run.data / SHARDS / f"{name}.js", script(name, _shard(qk, ov, number)))
