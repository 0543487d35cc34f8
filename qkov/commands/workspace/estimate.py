"""The rough size of a full run, and whether this machine looks large enough for it."""

import shutil
from pathlib import Path
from typing import NamedTuple

import psutil

from qkov.catalogue import tables
from qkov.params.scaling import GPT2_WEIGHTS
from qkov.store.parquet import DATA

# Straight lines through two measured runs, in bytes. GPT-2 took 2.9 GB of memory and 3.2 GB of
# disk, and SmolLM2-1.7B took 9.2 GB and 15 GB. A result is on disk twice: in data/ and DVC's cache.
BASE_MEMORY = 2.4e9
MEMORY_PER_WEIGHT = 4.0
BASE_DISK = 2.0e9
DISK_PER_WEIGHT = 7.4
DISK_PER_ROW = 16

DVC_CACHE = Path(".dvc/cache")
CONTAINER_LIMITS = (
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
)


class Size(NamedTuple):
    memory: float
    disk: float
    rows: int

    @property
    def summary(self) -> str:
        return (
            f"A full run takes roughly {self.memory / 1e9:.1f} GB of memory and "
            f"{max(0.1, self.disk / 1e9):.1f} GB of disk, for {self.rows:,} table rows."
        )


def rough_size(weights: int, rows: int) -> Size:
    memory = BASE_MEMORY + MEMORY_PER_WEIGHT * weights
    base_share = min(1, weights / GPT2_WEIGHTS)  # all of a tiny model's results are small
    disk = BASE_DISK * base_share + DISK_PER_WEIGHT * weights + DISK_PER_ROW * rows
    return Size(memory, disk, rows)


def machine_memory() -> int:
    """With swap, and within a container's limit."""
    memory = psutil.virtual_memory().total
    for file in CONTAINER_LIMITS:
        limit = file.read_text().strip() if file.exists() else ""
        if limit.isdigit():  # "max" means that there is none
            memory = min(memory, int(limit))
    return int(memory + psutil.swap_memory().total)


def _disk_held() -> int:
    """The bytes that results already take, in data/ and in DVC's cache."""
    table_folders = {(DATA / table.name).parent for table in tables()}
    folders = [DATA / "model", *table_folders, DVC_CACHE]
    files = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return sum(file.stat().st_size for file in files)


def shortfalls(size: Size) -> list[str]:
    """A warning for each thing that the machine seems to have too little of."""
    needed_and_available = {
        "memory": (size.memory, machine_memory()),
        "free disk": (size.disk - _disk_held(), shutil.disk_usage(".").free),
    }
    return [
        f"Warning: this run needs roughly {needed / 1e9:,.1f} GB of {resource}, and this machine "
        f"has {available / 1e9:,.1f}. If it fails, choose a smaller model, or a larger machine."
        for resource, (needed, available) in needed_and_available.items()
        if needed > available
    ]
