"""python -m benchmarks.devices MODEL: every stage on the GPU and on the CPU, and their tables.

Each device's stages run in one process, so the times leave out starting Python, and DVC.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import torch

from benchmarks.processes import call
from benchmarks.projects import STAGES, Costs, every_stage, new_project
from qkov.runtime.errors import QkovError, plain_errors


def _numbered(table: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """With `nth`, which tells apart the rows that have equal keys. Lists count as text."""
    table = table.astype({key: str for key in keys if table[key].dtype == object})
    return table.assign(nth=table.groupby(keys, dropna=False).cumcount())


def differences(project: Path, other: Path) -> Iterator[tuple[str, float, float]]:
    """For each table: the share of rows that name the same things, and among those the largest
    difference in a number, beside that column's largest."""
    for file in sorted(project.glob("data/*/*.parquet")):
        name = file.relative_to(project)
        ours = pd.read_parquet(file)
        theirs = pd.read_parquet(other / name)
        numbers = [str(column) for column in ours if ours[column].dtype.kind == "f"]
        keys = [str(column) for column in ours if column not in numbers and column != "rank"]
        if ours.empty or not keys:
            continue
        both = _numbered(ours, keys).merge(
            _numbered(theirs, keys), on=[*keys, "nth"], suffixes=("", "_other")
        )
        gaps = [0.0]
        for column in numbers:
            gap = (both[column] - both[f"{column}_other"]).abs().max()
            if gap > 0:  # and so not NaN, as for a column of nulls
                gaps.append(gap / ours[column].abs().max())
        yield name.as_posix(), len(both) / max(len(ours), len(theirs)), float(max(gaps))


def main(model: str) -> None:
    if not torch.cuda.is_available():
        raise QkovError("This benchmark needs a GPU, and torch finds none.")
    print(f"{torch.cuda.get_device_name()} beside {torch.get_num_threads()} threads, on {model}")
    with TemporaryDirectory() as scratch:
        cpu_project = new_project(Path(scratch, "cpu"), model)
        gpu_project = new_project(Path(scratch, "cuda"), model)
        gpu: Costs = call(every_stage, "cuda", folder=gpu_project).answer
        cpu: Costs = call(every_stage, "cpu", folder=cpu_project).answer
        for stage in STAGES:
            on_cpu = f"{cpu.seconds[stage]:7.1f} s on the CPU"
            print(f"{stage:<12} {on_cpu} {gpu.seconds[stage]:7.1f} s on the GPU")
        print(f"At most {gpu.gpu_bytes / 1e9:.1f} GB of the GPU's memory")
        for name, same, gap in differences(cpu_project, gpu_project):
            print(f"{name:<45} {same:8.2%} of rows match, to {gap:.0e}")


if __name__ == "__main__":
    with plain_errors():
        main(sys.argv[1] if len(sys.argv) > 1 else "gpt2")
