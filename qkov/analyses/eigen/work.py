from collections.abc import Iterator
from typing import Any

import torch

from qkov.analyses.eigen.params import EigenParams
from qkov.analyses.eigen.tables import EIGENVALUES, HEADS, RANDOM
from qkov.circuits.circuit import Factor, FactoredCircuit, Tokens
from qkov.circuits.factors import Factors
from qkov.circuits.vocabulary import check_k
from qkov.runtime.progress import progress
from qkov.store.table import Rows

DENSE_TOKENS, DENSE_TOLERANCE = 300, 1e-6
# A head copies a kind of token if its eigenvalues say that it copies, and its rows do not.
KIND_COPY_SCORE, KIND_TOPK_SELF = 0.9, 0.1


def dense_gap(circuit: FactoredCircuit) -> float:
    """How far the eigenvalues of a small piece are from its dense table's, beside the largest."""
    sides = (circuit.sources, circuit.targets)
    piece = FactoredCircuit(
        *(
            Factor(Tokens(x.tokens.vectors[:DENSE_TOKENS].double()), x.matrix.double())
            for x in sides
        )
    )
    zero = torch.zeros(1, dtype=torch.complex128)
    small = torch.cat([piece.eigenvalues(), zero])
    dense = torch.cat([torch.linalg.eigvals(piece.rows(slice(None))), zero])
    distances = (small[:, None] - dense).abs()
    gap = max(distances.amin(0).max(), distances.amin(1).max())
    return float(gap / dense.abs().max().clamp(min=1e-300))


def random_circuits(E: Tokens, outputs: Tokens, d_head: int, count: int) -> list[FactoredCircuit]:
    """Gaussian heads between the model's own embeddings."""
    d_model, generator = E.vectors.shape[1], torch.Generator().manual_seed(0)
    matrices = torch.randn(2, count, d_model, d_head, generator=generator, device="cpu")
    matrices = matrices.to(E.vectors.device) / d_model**0.5
    return [
        FactoredCircuit(Factor(E, V), Factor(outputs, O_T))
        for V, O_T in zip(*matrices, strict=True)
    ]


def _eigenvalue_rows(circuit: FactoredCircuit, **same: Any) -> list[dict[str, Any]]:
    return [same | {"real": x.real, "imag": x.imag} for x in circuit.eigenvalues().tolist()]


def analyse(factors: Factors, params: EigenParams) -> Iterator[Rows]:
    arch = factors.arch
    check_k(params.self_k, arch.vocab, "params.yaml: eigen.self_k")
    tokens = torch.tensor(params.token_ids(arch.vocab))
    heads, eigenvalues, gap = [], [], None
    for head in progress("eigen", arch.heads(), "head"):
        circuit = factors.ov(head)
        values, score = circuit.eigenvalues(), circuit.copy_score()
        row: dict[str, Any] = circuit.copying(tokens, params.self_k)
        row |= {"trace": float(values.real.sum()), "positive_real": int((values.real > 0).sum())}
        row["copies_kind"] = score >= KIND_COPY_SCORE and row["topk_self"] < KIND_TOPK_SELF
        if not values.any():  # every row is one long tie, so no rank means anything
            row |= dict.fromkeys(("top1_self", "topk_self", "bottomk_self"), torch.nan)
        elif gap is None:
            gap = dense_gap(circuit)
            assert gap < DENSE_TOLERANCE, f"{head}: small and dense eigenvalues differ by {gap}"
        heads.append(head._asdict() | row | {"copy_score": score})
        eigenvalues += _eigenvalue_rows(circuit, **head._asdict())

    E, random = factors.E(-1) if arch.n_layers else factors.embeddings["normed"], []
    for n, one in enumerate(random_circuits(E, factors.outputs, arch.d_head, params.random_heads)):
        random += _eigenvalue_rows(one, sample=n, copy_score=one.copy_score())
    for table, rows in {HEADS: heads, EIGENVALUES: eigenvalues, RANDOM: random}.items():
        yield table.rows(rows, self_tokens=len(tokens), dense_gap=gap and float(f"{gap:.0e}"))
