"""Loss by path order, virtual heads, and how far each head's tables can be trusted."""

from pathlib import Path

import numpy as np
import torch

from qkov.analyses.paths.orders import COLUMNS, Rows, summarise, window_rows
from qkov.analyses.paths.params import PathsParams
from qkov.analyses.paths.trust import Trust
from qkov.core.corpus import corpus_params, read_windows
from qkov.core.factors import Factors
from qkov.core.progress import progress
from qkov.core.stage import run_stage
from qkov.core.table import write_table
from qkov.models.run.runners import open_runner

OUT = Path("data/paths")


@torch.no_grad()
def main(params: PathsParams) -> None:
    factors, windows = Factors.load(), read_windows()
    weights, arch = factors.weights, factors.weights.arch
    chosen = np.linspace(0, len(windows) - 1, min(params.windows, len(windows))).round()
    run, trust = open_runner(weights), Trust(factors)
    rows: Rows = {name: [] for name in COLUMNS}
    with progress("paths", len(chosen), "window") as bar:
        for ids in (windows[int(n)] for n in chosen):
            trace = run(ids)
            trust.add(ids, trace)
            if arch.attention_only:
                for name, found in window_rows(weights, ids, trace).items():
                    rows[name] += found
            bar.update()

    origin = factors.origin(corpus=corpus_params(), paths=params) | {
        "windows": len(chosen),
        "window": len(windows[0]),
    }
    for name, columns in COLUMNS.items():
        write_table(OUT / f"{name}.parquet", columns, summarise(rows[name]), origin)
    values = (*arch.head_columns().values(), *trust.result())
    write_table(
        OUT / "trust.parquet", "layer:int head:int qk_trust:float ov_trust:float", values, origin
    )


if __name__ == "__main__":
    run_stage("paths", PathsParams, main)
