"""The article's hand-sized cases, and the small-matrix trick against the dense circuit."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from qkov.analyses.eigen.work import dense_gap, random_circuits
from qkov.circuits import expansion
from qkov.circuits.circuit import Factor, FactoredCircuit, Tokens, top_of
from qkov.circuits.components import Head

ONE = torch.eye(2)


def ov(E, W_V, W_O, W_U):
    return FactoredCircuit(Factor(Tokens(E), W_V), Factor(Tokens(W_U.T), W_O.T))


def circuit(columns):
    """The article has one column per source, and qkov one row."""
    return ov(ONE, torch.tensor(columns, dtype=torch.float32).T, ONE, ONE)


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
    values = circuit(matrix).eigenvalues()
    assert sorted(values.tolist(), key=lambda v: (-v.real, -v.imag)) == pytest.approx(eigenvalues)
    assert circuit(matrix).copy_score() == pytest.approx(score, abs=1e-12)


def test_a_perfect_score_can_hide_a_token_that_lowers_itself():
    head = circuit([[-1, 6], [-1, 4]])
    measures = head.copying(torch.arange(2), 1)
    assert head.copy_score() == pytest.approx(1)
    assert (measures["diagonal_positive"], measures["diagonal_sum"]) == (0.5, 3)
    assert head.rows([0]).tolist() == [[-1, -1]]


def test_rank_one_circuit_shrinks_to_one_number():
    E, W_U, one = torch.ones(3, 1), torch.tensor([[1.0, 2, 0]]), torch.ones(1, 1)
    assert ov(E, one, one, W_U).eigenvalues().tolist() == [3]
    assert dense_gap(ov(E, one, one, W_U)) < 1e-7


@given(st.integers(0, 999), st.integers(1, 40), st.integers(1, 9), st.integers(1, 5))
def test_copy_score_is_the_dense_circuit_s(seed, vocab, d_model, d_head):
    torch.manual_seed(seed)
    shapes = (vocab, d_model), (d_model, d_head), (d_head, d_model), (d_model, vocab)
    E, W_V, W_O, W_U = (torch.randn(shape, dtype=torch.float64) for shape in shapes)
    dense = torch.linalg.eigvals(E @ W_V @ W_O @ W_U)
    found = ov(E, W_V, W_O, W_U).copy_score()
    assert float(found) == pytest.approx(float(dense.sum().real / dense.abs().sum()), abs=1e-6)


def test_random_heads_score_near_zero():
    E = Tokens(torch.eye(256))
    assert max(abs(one.copy_score()) for one in random_circuits(E, E, 64, 20)) < 0.1


@given(st.integers(0, 999), st.integers(1, 40), st.booleans())
def test_every_view_of_a_circuit_is_the_dense_table_s(seed, vocab, as_numpy):
    torch.manual_seed(seed)
    E, U = (
        Tokens(x.numpy() if as_numpy else x) for x in torch.randint(-2, 3, (2, vocab, 5)).float()
    )
    V, W, X, Y = (x.numpy() if as_numpy else x for x in torch.randint(-2, 3, (4, 5, 2)).float())
    total = FactoredCircuit(Factor(E, V), Factor(U, W)) + FactoredCircuit(
        Factor(E, X), Factor(U, Y)
    )
    dense, every = torch.as_tensor(E.vectors @ (V @ W.T + X @ Y.T) @ U.vectors.T), [*range(vocab)]
    assert total.rows(every).tolist() == total.block(every, every).tolist() == dense.tolist()
    assert total.T.rows(every).tolist() == dense.T.tolist()
    k = 1 + seed % vocab
    expected = [x[:, :k].tolist() for x in dense.sort(descending=True, stable=True)]
    assert [x.tolist() for x in top_of([total], every, k)[0]] == expected
    assert as_numpy or [x.tolist() for x in total.top(every, k)] == expected


@given(st.integers(0, 999), st.booleans())
def test_singular_vectors_ignore_the_order_of_a_head_s_inner_dimensions(seed, as_numpy):
    torch.manual_seed(seed)
    E, W_V, W_O, W_U = (torch.randn(shape) for shape in ((30, 8), (8, 4), (4, 8), (8, 30)))
    U, _, V_T = torch.linalg.svd((E @ W_V @ W_O @ W_U).double())
    signs = torch.stack([column[column.abs().argmax()].sign() for column in U.T[:3]])
    for order in (torch.arange(4), torch.randperm(4)):
        parts = (E, W_V[:, order], W_O[order], W_U)
        left, _, right = ov(*(x.numpy() if as_numpy else x for x in parts)).svd(3)
        assert torch.allclose(torch.as_tensor(left), U[:, :3] * signs, atol=1e-4)
        assert torch.allclose(torch.as_tensor(right), V_T[:3].T * signs, atol=1e-4)


def test_factors_multiplied_out_together_are_each_one_s_own(monkeypatch):
    monkeypatch.setattr(expansion, "BATCH_COLUMNS", 5)
    monkeypatch.setattr(expansion, "TOKENS_AT_ONCE", 4)
    torch.manual_seed(0)
    embeddings = [Tokens(torch.randn(11, 6)), Tokens(torch.randn(11, 6))]
    factors = {
        Head(layer, place): Factor(tokens, torch.randn(6, rank), scales=1 + torch.rand(11))
        for layer, tokens in enumerate(embeddings)
        for place, rank in enumerate([2, 3, 7, 2])
    }
    together = expansion.Expansions(factors)
    for head in [*factors, Head(0, 1)]:
        torch.testing.assert_close(together[head].whole, factors[head].whole)
