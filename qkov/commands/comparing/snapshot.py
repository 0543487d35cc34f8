"""One side of a comparison: a run's parameters, its metrics, and where its outputs are."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from qkov.circuits.architecture import Architecture
from qkov.store.parquet import read_table

WORKSPACE = "workspace"
METRICS = "reports/metrics/summary.json"
ARCHITECTURE = "factor/weights.json"
WEIGHTS = "factor/weights.safetensors"
NEEDED = (ARCHITECTURE, "factor/vocabulary.parquet")  # for any table to be compared


@dataclass
class Snapshot:
    name: str
    params: dict[str, Any]  # those that made the outputs
    metrics: dict[str, Any]
    files: Mapping[str, Path]  # the outputs that are at hand, by their path under data/
    digest: Callable[[Path], object] = Path.read_bytes  # equal only for equal files
    outputs: Mapping[str, str] = field(default_factory=dict)  # their hashes in dvc.lock, by path
    pending: dict[str, Any] | None = None  # params.yaml, which may have been edited since
    warnings: list[str] = field(default_factory=list)
    fetch_weights: Callable[[], Path | None] | None = None  # if they can be had from elsewhere

    @property
    def missing(self) -> list[str]:
        return self.lacks(NEEDED)

    def lacks(self, names: Iterable[str]) -> list[str]:
        """Each of these files that is missing, or only its folder if none of that is there."""
        present_folders = {Path(name).parent for name in self.files}
        paths = []
        for name in names:
            if name not in self.files:
                folder = Path(name).parent
                paths.append(f"data/{name if folder in present_folders else folder}")
        return list(dict.fromkeys(paths))

    def has(self, *tables: str) -> bool:
        return all(f"{table}.parquet" in self.files for table in tables)

    @property
    def table_files(self) -> list[str]:
        return [name for name in self.files if name.endswith(".parquet")]

    @cached_property
    def arch(self) -> Architecture:
        return Architecture.read(self.files[ARCHITECTURE])

    def table(self, name: str) -> pd.DataFrame:
        return read_table(self.files[f"{name}.parquet"])

    def weights(self) -> Path | None:
        if WEIGHTS not in self.files and self.fetch_weights:
            return self.fetch_weights()
        return self.files.get(WEIGHTS)

    def same_file(self, other: "Snapshot", name: str) -> bool:
        return self.digest(self.files[name]) == other.digest(other.files[name])


def files_under(data: Path) -> dict[str, Path]:
    return {path.relative_to(data).as_posix(): path for path in data.glob("*/*") if path.is_file()}
