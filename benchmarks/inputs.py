"""The pipeline's outputs that the benchmarks read, and samples of them."""

from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor

from qkov.circuits.architecture import FACTORS
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.measures.corpus import CORPUS_STATS
from qkov.runtime.errors import QkovError

T = TypeVar("T")
MODEL = Path("data/model")


def require_data() -> None:
    if missing := [str(path) for path in (MODEL, FACTORS, CORPUS_STATS) if not path.is_dir()]:
        raise QkovError(
            f"The benchmarks need {', '.join(missing)}. Run `dvc repro` in this folder first."
        )


def circuit(factors: Factors, head: Head, kind: str) -> tuple[Tensor, Tensor]:
    """The rows and columns of a head's "qk" or "ov" circuit."""
    chosen = factors.qk(head) if kind == "qk" else factors.ov(head)
    return chosen.sources.whole, chosen.targets.whole


def spread(items: list[T], count: int) -> list[T]:
    """At most `count` of them, evenly spaced from the first to the last."""
    places = torch.linspace(0, len(items) - 1, min(count, len(items))).round().long()
    return [items[place] for place in places.tolist()]


def sample(n: int, count: int) -> Tensor:
    """The same random `count` of range(n) in every process."""
    return torch.randperm(n, generator=torch.Generator().manual_seed(0))[:count]
