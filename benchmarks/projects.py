"""Temporary projects, and their stages run without DVC."""

import os
import runpy
import shutil
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks.processes import ROOT, timed
from qkov.commands.workspace.params import merged_params
from qkov.params.reading import read_yaml
from qkov.shipped import SAMPLES

STAGES = list(read_yaml(ROOT / "dvc.yaml")["stages"])


class Costs(NamedTuple):
    seconds: dict[str, float]  # by stage
    gpu_bytes: int  # at the peak


def new_project(folder: Path, model: str) -> Path:
    for sample in SAMPLES.values():
        shutil.copytree(ROOT / sample, folder / sample)
    name = str(Path(model).resolve()) if Path(model).is_dir() else model
    params = folder / "params.yaml"
    params.write_bytes(merged_params(params, ROOT / "params.yaml", name))
    return folder


def every_stage(device: str) -> Costs:
    """For `call`, with a project as its folder."""
    os.environ["QKOV_DEVICE"] = device
    seconds = {}
    for stage in STAGES:
        script = str(ROOT / f"stages/{stage}.py")
        seconds[stage], _ = timed(partial(runpy.run_path, script, run_name="__main__"))
    return Costs(seconds, torch.cuda.max_memory_allocated() if device == "cuda" else 0)
