"""Every token's rows, in files that the explorer loads one at a time."""

from collections import defaultdict
from typing import Any

import pandas as pd

from qkov.report.explorer.values import rounded, script
from qkov.store.atomic import write_bytes
from qkov.store.run import Run

SHARD_TOKENS = 1024
SHARDS = "tokens/shards"


def token_rows(qk: pd.DataFrame, ov: pd.DataFrame) -> list[tuple[int, int, int, Any, Any]]:
    """Layer, head, source, and (ids, scores) from each table. Both have the same sources."""
    if ov.empty:
        return []
    sides = []
    for table in (qk, ov):
        table = table.sort_values(["layer", "head", "source_id", "rank"])
        ids, scores = (
            table[x].to_numpy().reshape(-1, table["rank"].max()) for x in ("token_id", "score")
        )
        sides.append(zip(ids.tolist(), rounded(scores, 1), strict=True))
    places = (table.loc[table["rank"] == 1, x].tolist() for x in ("layer", "head", "source_id"))
    return list(zip(*places, *sides, strict=True))


def write_shards(run: Run) -> None:
    """A shard has, for each of its tokens, a list of: the head's number, then its two rows."""
    by_token = defaultdict(list)
    for layer, head, source, *rows in token_rows(run.table("tokens/qk"), run.table("tokens/ov")):
        by_token[source].append([layer * run.arch.n_heads + head, *rows])
    for n, start in enumerate(range(0, run.arch.vocab, SHARD_TOKENS)):
        shard = [by_token[token] for token in range(start, start + SHARD_TOKENS)]
        write_bytes(run.data / SHARDS / f"tokens-{n}.js", script(f"tokens-{n}", shard))
