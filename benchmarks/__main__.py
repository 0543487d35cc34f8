"""Measure qkov beside its peers, on the factors that `dvc repro` left in data/."""

import argparse
import os
import sys

import torch

from benchmarks import (
    activations,
    composition,
    copy_scores,
    graphs,
    live,
    patching,
    prompt_edit,
    scale,
    selfrank,
    tables,
    topk,
    traces,
    whole_run,
)
from benchmarks.hardware import describe
from benchmarks.inputs import require_data
from benchmarks.lines import HEADER
from benchmarks.processes import measure
from qkov.runtime.errors import plain_errors

ROWS = {
    "topk": topk.lines,
    "tables": tables.lines,
    "selfrank": selfrank.lines,
    "copy": copy_scores.lines,
    "composition": composition.lines,
    "run": activations.lines,
    "patching": patching.lines,
    "graphs": graphs.lines,
    "live": live.lines,
    "traces": traces.lines,
    "prompt": prompt_edit.lines,
    "scale": scale.lines,
    "vocabulary": scale.large_vocabulary,
    "whole": whole_run.lines,
}


def main() -> int:
    """The exit status is 1 if any answers disagree. A missed target is only printed."""
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)} (default: all)")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it runs")
    args = parser.parse_args()
    if unknown := [name for name in args.rows if name not in ROWS]:
        parser.error(f"there is no row {', '.join(unknown)}. Choose from {', '.join(ROWS)}.")
    if args.threads < 1:
        parser.error(f"--threads is {args.threads}, but must be at least 1.")
    require_data()

    for library in ("OMP", "MKL", "OPENBLAS", "RAYON"):
        os.environ[f"{library}_NUM_THREADS"] = str(args.threads)
    os.environ.update(QKOV_DEVICE="cpu", HF_HUB_OFFLINE="1")
    print(describe(args.threads))
    if args.quick:
        print("These sizes are too small for the ratios to mean anything.")
    print(f"\n{HEADER}", flush=True)
    measure(topk.compile_kernels)
    agreed = True
    for name in args.rows or ROWS:
        for line in ROWS[name](args.quick):
            print(line, flush=True)
            agreed &= line.agrees is not False
    return 0 if agreed else 1


if __name__ == "__main__":
    with plain_errors():
        sys.exit(main())
