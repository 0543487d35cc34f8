"""self_rank against the dense product and against top_k, on both paths."""

from collections.abc import Callable
from unittest.mock import Mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import Tensor

from qkov.kernels import cpu, strips
from qkov.kernels.machine import BYTE_PRODUCTS, HEIGHT, WIDTH
from qkov.kernels.topk import self_rank, top_k

SelfRank = Callable[[Tensor, Tensor, Tensor, int], Tensor]

both_paths = pytest.mark.parametrize(
    "path", [self_rank, strips.self_rank], ids=["compiled", "strips"]
)


def problem(n: int, m: int, d: int, reach: int = 3) -> tuple[Tensor, Tensor, Tensor]:
    """Whole-number factors, where every other row is its own column and so ranks near the top."""
    generator = torch.Generator().manual_seed(0)
    rows = torch.randint(-reach, reach + 1, (n, d), generator=generator).float()
    columns = torch.randint(-reach, reach + 1, (m, d), generator=generator).float()
    own = torch.randint(m, (n,), generator=generator)
    rows[::2] = columns[own[::2]]
    return rows, columns, own


def assert_matches_dense(
    path: SelfRank, rows: Tensor, columns: Tensor, own: Tensor, k: int
) -> None:
    order = (rows @ columns.T).argsort(dim=1, descending=True, stable=True)
    expected = (order == own[:, None]).nonzero()[:, 1].clamp(max=k)
    torch.testing.assert_close(path(rows, columns, own, k), expected)


@both_paths
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("n", "m", "d", "k"),
    [
        (0, 5, 3, 2),
        (1, 1, 1, 1),
        (HEIGHT - 1, WIDTH - 1, 5, 1),
        (HEIGHT + 1, WIDTH + 1, 7, 100),
        (1100, 301, 8, 10),
        (70, 2003, 128, 2003),
    ],
)
def test_ragged_shapes(path: SelfRank, sign: int, n: int, m: int, d: int, k: int) -> None:
    rows, columns, own = problem(n, m, d)
    assert_matches_dense(path, sign * rows, columns, own, k)


@both_paths
@settings(derandomize=True, deadline=None, max_examples=50)
@given(data=st.data())
def test_any_shape_and_density_of_ties(path: SelfRank, data: st.DataObject) -> None:
    n, m, d, reach, k = (data.draw(st.integers(1, most)) for most in (140, 400, 20, 50, 400))
    assert_matches_dense(path, *problem(n, m, d, reach), k)


@both_paths
def test_zeros_rank_by_id(path: SelfRank) -> None:
    rows, columns, _ = problem(4, 300, 4)
    own = torch.tensor([0, 3, 150, 299])
    assert path(0 * rows, columns, own, 200).tolist() == [0, 3, 150, 200]
    assert path(rows, 0 * columns, own, 200).tolist() == [0, 3, 150, 200]


@pytest.mark.parametrize(("path", "best"), [(self_rank, top_k), (strips.self_rank, strips.top_k)])
def test_agrees_with_top_k_where_rounding_decides(
    path: SelfRank, best: Callable[[Tensor, Tensor, int], tuple[Tensor, Tensor]]
) -> None:
    generator = torch.Generator().manual_seed(0)
    rows = torch.randn(200, 64, generator=generator)
    columns = 1 + 1e-7 * torch.randn(501, 64, generator=generator)
    places = torch.arange(200)
    own = best(rows, columns, 200)[1][places, places]
    torch.testing.assert_close(path(rows, columns, own, 150), places.clamp(max=150))


@pytest.mark.skipif(not BYTE_PRODUCTS, reason="no fast byte products here")
def test_rows_near_the_top_are_left_to_the_screen(monkeypatch: pytest.MonkeyPatch) -> None:
    rows, columns, own = problem(100, 3000, 16)
    order = (rows @ columns.T).argsort(dim=1, descending=True, stable=True)
    own[10:] = order[torch.arange(10, 100), torch.arange(90) % 8]
    monkeypatch.setattr(cpu, "screen_pays", lambda *_: True)
    monkeypatch.setattr(cpu, "_COLUMNS_PER_RESCORE", 2)
    monkeypatch.setattr(cpu, "top_k", screened := Mock(wraps=cpu.top_k))
    assert_matches_dense(self_rank, rows, columns, own, 5)
    screened.assert_called_once()


@pytest.mark.parametrize("threads", [1, 3, 16])
def test_threads_change_nothing(monkeypatch: pytest.MonkeyPatch, threads: int) -> None:
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    assert_matches_dense(self_rank, *problem(700, 300, 6), 10)


@pytest.mark.parametrize(
    ("own", "k", "message"),
    [([0, 5], 1, "one is 5"), ([-1, 0], 1, "one is -1"), ([0, 1], 0, "k is 0")],
)
def test_bad_arguments(own: list[int], k: int, message: str) -> None:
    with pytest.raises(ValueError, match=message):
        self_rank(torch.ones(2, 3), torch.ones(5, 3), torch.tensor(own), k)
