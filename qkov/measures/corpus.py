"""What the corpus stage keeps of the text, and ways to choose from it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from qkov.circuits.arrays import Array
from qkov.store import migration

CORPUS_STATS = Path("data/corpus_stats")
MEANS = CORPUS_STATS / "means.safetensors"  # of every component's output
Ids = NDArray[np.int64]
PRIOR_TOKENS = 10_000  # the model's mean prediction counts as this many tokens of text
FREQUENCY_POWER = 0.1  # on p(token), in rankings: it favours common tokens, but only a little


@dataclass(frozen=True)
class Corpus:
    p: NDArray[np.float32]  # the smoothed probability of every token
    counts: Ids  # of every token, in the whole corpus
    windows: Ids  # [window, position]: the sequences that the model ran on, BOS included
    held_out: Ids  # the same, from documents that only test. There may be none
    followers: pd.DataFrame
    attention: pd.DataFrame
    heads: pd.DataFrame
    params: dict[str, object]  # the stage's section of params.yaml

    @classmethod
    def load(cls, folder: Path = CORPUS_STATS) -> "Corpus":
        def read(name: str) -> pd.DataFrame:
            return migration.table(f"{CORPUS_STATS.name}/{name}", folder / f"{name}.parquet")

        def windows(name: str) -> Ids:
            grid = read(name).pivot(index="window", columns="position", values="token_id")
            return grid.to_numpy(np.int64, copy=True)

        heads = read("heads")
        frequencies = read("frequencies")
        return cls(
            p=frequencies["p"].to_numpy(np.float32, copy=True),
            counts=frequencies["count"].to_numpy(np.int64, copy=True),
            windows=windows("windows"),
            held_out=windows("held_out"),
            followers=read("followers"),
            attention=read("attention"),
            heads=heads,
            params=heads.attrs["params"]["corpus"],
        )


def smoothed(counts: Array, mean_prediction: Array) -> Array:
    """Each token's probability. One that the text lacks gets what the model expects of it."""
    return (counts + PRIOR_TOKENS * mean_prediction) / (counts.sum() + PRIOR_TOKENS)


def most_frequent(p: NDArray[np.float32] | Ids, count: int) -> Ids:
    """The commonest tokens, commonest first. Ties go to the lower id."""
    return np.argsort(-p, kind="stable")[:count]


def evenly_spread(total: int, wanted: int) -> list[int]:
    """So many places from the start of `total` to its end, or all of them if there are fewer."""
    places = np.linspace(0, total - 1, min(total, wanted))
    return [round(place) for place in places]
