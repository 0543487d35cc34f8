"""python -m benchmarks.devices MODEL: every stage on the GPU and on the CPU, and their tables.

The stages run in this process, so the times leave out starting Python, and DVC.
"""

import os
import runpy
import shutil
import sys
from collections.abc import Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch

from benchmarks.processes import timed
from qkov.commands.workspace.params import merged_params
from qkov.commands.workspace.template import SAMPLES
from qkov.params.reading import read_yaml
from qkov.runtime.errors import QkovError, plain_errors

ROOT = Path(__file__).resolve().parents[1]
STAGES = list(read_yaml(ROOT / "dvc.yaml")["stages"])


def new_project(folder: Path, model: str) -> Path:
    for sample in SAMPLES.values():
        shutil.copytree(ROOT / sample, folder / sample)
    name = str(Path(model).resolve()) if Path(model).is_dir() else model
    params = folder / "params.yaml"
    params.write_bytes(merged_params(params, ROOT / "params.yaml", name))
    return folder


def run(folder: Path, stage: str, device: str) -> float:
    os.environ["QKOV_DEVICE"] = device
    with chdir(folder):
        script = str(ROOT / f"stages/{stage}.py")
        return timed(partial(runpy.run_path, script, run_name="__main__"))[0]


def differences(one: Path, other: Path) -> Iterator[tuple[str, float, float]]:
    """For each table: the share of rows that name the same things, and among those the largest
    difference in a number, beside that column's largest."""
    for file in sorted(one.glob("data/*/*.parquet")):
        name = file.relative_to(one)
        a, b = pd.read_parquet(file), pd.read_parquet(other / name)
        numbers = [str(column) for column in a if a[column].dtype.kind == "f"]
        keys = [column for column in a if column not in numbers and column != "rank"]
        if a.empty or not keys:
            continue
        a, b = (x.assign(nth=x.groupby(keys, dropna=False).cumcount()) for x in (a, b))
        both = a.merge(b, on=[*keys, "nth"])
        gaps = [(both[f"{x}_x"] - both[f"{x}_y"]).abs().max() / a[x].abs().max() for x in numbers]
        yield name.as_posix(), len(both) / max(len(a), len(b)), float(np.nanmax([0, *gaps]))


def main(model: str) -> None:
    if not torch.cuda.is_available():
        raise QkovError("This benchmark needs a GPU, and torch finds none.")
    print(f"{torch.cuda.get_device_name()} beside {torch.get_num_threads()} threads, on {model}")
    with TemporaryDirectory() as scratch:
        folders = {device: new_project(Path(scratch, device), model) for device in ("cpu", "cuda")}
        for stage in STAGES:
            cpu, gpu = (run(folder, stage, device) for device, folder in folders.items())
            print(f"{stage:<12} {cpu:7.1f} s on the CPU {gpu:7.1f} s on the GPU", flush=True)
        print(f"At most {torch.cuda.max_memory_allocated() / 1e9:.1f} GB of the GPU's memory")
        for name, same, gap in differences(*folders.values()):
            print(f"{name:<45} {same:8.2%} of rows match, to {gap:.0e}")


if __name__ == "__main__":
    with plain_errors():
        main(sys.argv[1] if len(sys.argv) > 1 else "gpt2")
