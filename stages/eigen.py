"""Eigenvalues of the OV circuits, the copy measures, and the random baseline."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from qkov.analyses.eigen.params import EigenParams
from qkov.core.eigen import copy_score, dense_gap, ov_eigenvalues, random_eigenvalues, round_trip
from qkov.core.factors import Factors
from qkov.core.progress import progress
from qkov.core.stage import run_stage
from qkov.core.table import write_table
from qkov.core.vocabulary import check_k
from qkov.kernels.copying import self_measures
from qkov.kernels.device import choose_device

OUT = Path("data/eigen")
HEADS = (
    "layer:int head:int copy_score:double trace:double diagonal_sum:double positive_real:int "
    "diagonal_positive:double top1_self:double topk_self:double bottomk_self:double "
    "copies_kind:bool"
)
DENSE_TOKENS, DENSE_TOLERANCE = 300, 1e-6
# A head copies a kind of token if its eigenvalues say that it copies, and its rows do not.
KIND_COPY_SCORE, KIND_TOPK_SELF = 0.9, 0.1


def main(params: EigenParams) -> None:
    factors, device = Factors.load(), choose_device()
    weights, arch = factors.weights, factors.weights.arch
    check_k(params.self_k, arch.vocab, "params.yaml: eigen.self_k")
    tokens = torch.tensor(params.token_ids(arch.vocab))
    trips = {kind: round_trip(weights.W_U, E) for kind, E in factors.embeddings.items()}
    rows: list[dict[str, Any]] = []
    eigenvalues: list[dict[str, Any]] = []
    gap = None
    with progress("eigen", len(arch.heads()), "head") as bar:
        for head in arch.heads():
            E, W_V, W_O = factors.E(head.layer), weights.W_V[head], weights.W_O[head]
            values = ov_eigenvalues(trips[factors.layer_embedding[head.layer]], W_V, W_O)
            outputs = (W_O @ weights.W_U).T.contiguous()
            row: dict[str, Any] = self_measures(E @ W_V, outputs, tokens, params.self_k, device)
            row["copy_score"] = score = float(copy_score(values))
            row["trace"] = float(values.real.sum())
            row["positive_real"] = int((values.real > 0).sum())
            row["copies_kind"] = score >= KIND_COPY_SCORE and row["topk_self"] < KIND_TOPK_SELF
            if not values.any():  # every row is one long tie, so no rank means anything
                row |= dict.fromkeys(("top1_self", "topk_self", "bottomk_self"), np.nan)
            elif gap is None:
                gap = dense_gap(E[:DENSE_TOKENS], W_V, W_O, weights.W_U[:, :DENSE_TOKENS])
                assert gap < DENSE_TOLERANCE, f"{head}: small and dense eigenvalues differ by {gap}"
            rows.append(head._asdict() | row)
            eigenvalues += [
                head._asdict() | {"real": v.real, "imag": v.imag} for v in values.tolist()
            ]
            bar.update()

    origin = factors.origin(eigen=params) | {"self_tokens": len(tokens)}
    origin["dense_gap"] = gap and float(f"{gap:.0e}")
    write_table(OUT / "heads.parquet", HEADS, rows, origin)
    columns = "layer:int head:int real:double imag:double"
    write_table(OUT / "eigenvalues.parquet", columns, eigenvalues, origin)
    trip = trips[factors.layer_embedding[-1] if arch.n_layers else "normed"]
    random = random_eigenvalues(trip, arch.d_head, params.random_heads)
    sample = torch.arange(len(random)).repeat_interleave(arch.d_head)
    write_table(
        OUT / "random.parquet",
        "sample:int copy_score:double real:double imag:double",
        (sample, copy_score(random)[sample], random.real.ravel(), random.imag.ravel()),
        origin,
    )


if __name__ == "__main__":
    run_stage("eigen", EigenParams, main)
