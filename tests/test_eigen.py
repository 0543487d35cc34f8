"""The article's hand-sized cases, and the small-matrix trick against the dense circuit."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from qkov.core.eigen import copy_score, dense_gap, ov_eigenvalues, random_eigenvalues, round_trip
from qkov.kernels.copying import self_measures

ONE = torch.eye(2)


def circuit(columns):
    """The article has one column per source, and qkov one row."""
    return torch.tensor(columns, dtype=torch.float32).T


@pytest.mark.parametrize(
    ("matrix", "eigenvalues", "score"),
    [
        ([[2, 1], [1, 2]], [3, 1], 1),
        ([[0, 1], [1, 0]], [1, -1], 0),
        ([[0, -1], [1, 0]], [1j, -1j], 0),
        ([[-1, 6], [-1, 4]], [2, 1], 1),
    ],
)
def test_hand_sized_heads(matrix, eigenvalues, score):
    values = ov_eigenvalues(round_trip(ONE, ONE), circuit(matrix), ONE)
    assert sorted(values.tolist(), key=lambda v: (-v.real, -v.imag)) == pytest.approx(eigenvalues)
    assert float(copy_score(values)) == pytest.approx(score, abs=1e-12)


def test_a_perfect_score_can_hide_a_token_that_lowers_itself():
    matrix = circuit([[-1, 6], [-1, 4]])
    measures = self_measures(matrix, ONE, torch.arange(2), 1)
    assert (measures["diagonal_positive"], measures["diagonal_sum"]) == (0.5, 3)
    vectors = torch.linalg.eig(matrix.T).eigenvectors.real
    assert math.degrees(math.acos(abs(vectors[:, 0] @ vectors[:, 1]))) == pytest.approx(
        8.1, abs=0.05
    )


def test_rank_one_circuit_shrinks_to_one_number():
    E, W_U, one = torch.ones(3, 1), torch.tensor([[1.0, 2, 0]]), torch.ones(1, 1)
    assert ov_eigenvalues(round_trip(W_U, E), one, one).tolist() == [3]
    assert dense_gap(E, one, one, W_U) < 1e-7


@given(st.integers(0, 999), st.integers(1, 40), st.integers(1, 9), st.integers(1, 5))
def test_copy_score_is_the_dense_circuit_s(seed, vocab, d_model, d_head):
    torch.manual_seed(seed)
    shapes = (vocab, d_model), (d_model, d_head), (d_head, d_model), (d_model, vocab)
    E, W_V, W_O, W_U = (torch.randn(shape, dtype=torch.float64) for shape in shapes)
    dense = torch.linalg.eigvals(E @ W_V @ W_O @ W_U)
    found = copy_score(ov_eigenvalues(round_trip(W_U, E), W_V, W_O))
    assert float(found) == pytest.approx(float(dense.sum().real / dense.abs().sum()), abs=1e-6)


def test_random_heads_score_near_zero():
    assert copy_score(random_eigenvalues(torch.eye(256).double(), 64, 20)).abs().max() < 0.1
