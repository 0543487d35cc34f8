"""Whether each head copies, by its OV circuit's eigenvalues and by each token's own entry."""

from collections.abc import Iterator

import torch
from torch import Tensor

from qkov.analyses.eigen.params import EigenParams
from qkov.analyses.eigen.schema import EIGENVALUES, HEADS, RANDOM
from qkov.circuits.circuit import EVERY, Factor, FactoredCircuit, Tokens, copy_score_of
from qkov.circuits.components import Head
from qkov.circuits.expansion import Expansions
from qkov.circuits.factors import Factors
from qkov.circuits.vocabulary import check_k
from qkov.runtime.progress import progress
from qkov.store.table import Rows

DENSE_TOKENS = 300  # in the piece of a circuit that is checked against its dense table
DENSE_TOLERANCE = 1e-6
# A head copies a kind of token if its eigenvalues say that it copies, and its rows do not.
KIND_COPY_SCORE = 0.9
KIND_TOPK_SELF = 0.1
RANK_MEASURES = ("top1_self", "topk_self", "bottomk_self")


def _first_tokens(factor: Factor) -> Factor:
    return Factor(Tokens(factor.tokens.vectors[:DENSE_TOKENS].double()), factor.matrix.double())


def dense_gap(circuit: FactoredCircuit) -> float:
    """How far the eigenvalues of a small piece are from its dense table's, beside the largest."""
    piece = FactoredCircuit(_first_tokens(circuit.sources), _first_tokens(circuit.targets))
    zero = torch.zeros(1, dtype=torch.complex128)  # the match of either side's structural zeros
    small = torch.cat([piece.eigenvalues(), zero])
    dense = torch.cat([torch.linalg.eigvals(piece.rows(EVERY)), zero])
    distances = (small[:, None] - dense).abs()
    gap = max(distances.amin(dim=0).max(), distances.amin(dim=1).max())
    return float(gap / dense.abs().max().clamp(min=1e-300))


def _checked_gap(factors: Factors, eigenvalues: dict[Head, Tensor]) -> float | None:
    """The `dense_gap` of the first head that is not all zero, to one digit."""
    for head, values in eigenvalues.items():
        if values.any():
            gap = dense_gap(factors.ov(head))
            assert gap < DENSE_TOLERANCE, f"{head}: small and dense eigenvalues differ by {gap}"
            return float(f"{gap:.0e}")
    return None


def random_circuits(E: Tokens, outputs: Tokens, d_head: int, count: int) -> list[FactoredCircuit]:
    """Gaussian heads between the model's own embeddings."""
    d_model = E.vectors.shape[1]
    generator = torch.Generator().manual_seed(0)
    drawn = torch.randn(2, count, d_model, d_head, generator=generator, device="cpu")
    readers, writers = drawn.to(E.vectors.device) / d_model**0.5
    return [
        FactoredCircuit(Factor(E, reader), Factor(outputs, writer))
        for reader, writer in zip(readers, writers, strict=True)
    ]


def _measures(
    circuit: FactoredCircuit, eigenvalues: Tensor, tokens: Tensor, k: int
) -> dict[str, float]:
    measures = circuit.copying(tokens, k)
    measures["trace"] = float(eigenvalues.real.sum())
    measures["positive_real"] = int((eigenvalues.real > 0).sum())
    measures["copy_score"] = copy_score_of(eigenvalues)
    measures["copies_kind"] = (
        measures["copy_score"] >= KIND_COPY_SCORE and measures["topk_self"] < KIND_TOPK_SELF
    )
    if not eigenvalues.any():  # every row is one long tie, so no rank means anything
        measures |= dict.fromkeys(RANK_MEASURES, torch.nan)
    return measures


def _head_rows(
    factors: Factors, eigenvalues: dict[Head, Tensor], tokens: Tensor, k: int
) -> Iterator[dict[str, float]]:
    heads = list(eigenvalues)
    values = Expansions({head: factors.ov(head).sources for head in heads})
    outputs = Expansions({head: factors.ov(head).targets for head in heads})
    for head in progress("eigen", heads, "head"):
        circuit = FactoredCircuit(values[head], outputs[head])
        yield head._asdict() | _measures(circuit, eigenvalues[head], tokens, k)


def _eigenvalue_rows(eigenvalues: Tensor, **same: float) -> list[dict[str, float]]:
    return [same | {"real": value.real, "imag": value.imag} for value in eigenvalues.tolist()]


def _random_rows(factors: Factors, count: int) -> Iterator[dict[str, float]]:
    arch = factors.arch
    E = factors.E(arch.n_layers - 1) if arch.n_layers else factors.embeddings["normed"]
    for sample, circuit in enumerate(random_circuits(E, factors.outputs, arch.d_head, count)):
        values = circuit.eigenvalues()
        yield from _eigenvalue_rows(values, sample=sample, copy_score=copy_score_of(values))


def analyse(factors: Factors, params: EigenParams) -> Iterator[Rows]:
    arch = factors.arch
    check_k(params.self_k, arch.vocab, "params.yaml: eigen.self_k")
    tokens = torch.tensor(params.token_ids(arch.vocab))
    eigenvalues = {head: factors.ov(head).eigenvalues() for head in arch.heads()}
    facts = {"self_tokens": len(tokens), "dense_gap": _checked_gap(factors, eigenvalues)}

    yield HEADS.rows(list(_head_rows(factors, eigenvalues, tokens, params.self_k)), **facts)
    rows = []
    for head, values in eigenvalues.items():
        rows += _eigenvalue_rows(values, **head._asdict())
    yield EIGENVALUES.rows(rows, **facts)
    yield RANDOM.rows(list(_random_rows(factors, params.random_heads)), **facts)
