"""top_k against the dense product, on the compiled path and on the GPU path run on the CPU."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import Tensor

from qkov.maths.kernels import jit, strips
from qkov.maths.kernels.machine import HEIGHT, WIDTH, blocking_for
from qkov.maths.topk import top_k

TopK = Callable[[Tensor, Tensor, int], tuple[Tensor, Tensor]]

both_paths = pytest.mark.parametrize(
    "path", [top_k, partial(strips.top_k, device=torch.device("cpu"))], ids=["compiled", "strips"]
)


def integers(n: int, d: int, seed: int, reach: int = 3) -> Tensor:
    """Small whole numbers: their products are exact in any order of summation, and often tie."""
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(-reach, reach + 1, (n, d), generator=generator).float()


def normal(n: int, d: int, seed: int) -> Tensor:
    return torch.randn(n, d, generator=torch.Generator().manual_seed(seed))


def assert_matches_dense(path: TopK, rows: Tensor, columns: Tensor, k: int) -> None:
    scores, ids = (rows @ columns.T).sort(dim=1, descending=True, stable=True)
    torch.testing.assert_close(path(rows, columns, k), (scores[:, :k], ids[:, :k]), rtol=0, atol=0)


@both_paths
@pytest.mark.parametrize(
    ("n", "m", "d", "k"),
    [
        (0, 5, 3, 2),
        (1, 1, 1, 1),
        (HEIGHT - 1, WIDTH - 1, 5, 1),
        (HEIGHT, WIDTH, 32, WIDTH),
        (HEIGHT + 1, WIDTH + 1, 7, WIDTH + 1),
        (1100, 101, 8, 10),
        (70, 2003, 64, 100),
        (5, 1001, 128, 1001),
    ],
)
def test_ragged_shapes(path: TopK, n: int, m: int, d: int, k: int) -> None:
    assert_matches_dense(path, integers(n, d, 0), integers(m, d, 1), k)


@both_paths
@settings(derandomize=True, deadline=None, max_examples=50)
@given(data=st.data())
def test_any_shape_and_density_of_ties(path: TopK, data: st.DataObject) -> None:
    n, m, d, reach = (data.draw(st.integers(1, most)) for most in (140, 200, 20, 50))
    k = data.draw(st.integers(1, m))
    assert_matches_dense(path, integers(n, d, 0, reach), integers(m, d, 1, reach), k)


@both_paths
def test_all_negative_rows(path: TopK) -> None:
    assert_matches_dense(path, -1 - integers(9, 4, 0).abs(), 1 + integers(53, 4, 1).abs(), 5)


@both_paths
def test_zero_rows_and_columns(path: TopK) -> None:
    rows, columns = integers(9, 4, 0), integers(53, 4, 1)
    rows[::2], columns[::3] = 0, 0
    assert_matches_dense(path, rows, columns, 30)
    assert_matches_dense(path, rows, torch.zeros(53, 4), 30)


@both_paths
def test_every_column_better_than_the_last(path: TopK) -> None:
    assert_matches_dense(path, torch.tensor([[1.0], [-1.0]]), torch.arange(500.0)[:, None], 7)


@both_paths
def test_real_values(path: TopK) -> None:
    rows, columns = normal(50, 64, 0), normal(3000, 64, 1)
    dense = (rows.double() @ columns.double().T).float()
    scores, ids = path(rows, columns, 10)
    torch.testing.assert_close(scores, dense.topk(10).values)
    torch.testing.assert_close(scores, dense.gather(1, ids))


@both_paths
def test_a_row_does_not_depend_on_the_others(path: TopK) -> None:
    rows, columns = normal(600, 64, 0), normal(500, 64, 1)
    scores, ids = path(rows, columns, 10)
    for some in ([599], list(range(590, 0, -7))):
        alone = path(rows[some], columns, 10)
        torch.testing.assert_close(alone, (scores[some], ids[some]), rtol=0, atol=0)


@pytest.mark.parametrize("threads", [1, 3, 16])
def test_threads_change_nothing(monkeypatch: pytest.MonkeyPatch, threads: int) -> None:
    rows, columns = normal(700, 32, 0), normal(500, 32, 1)
    expected = top_k(rows, columns, 10)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    torch.testing.assert_close(top_k(rows, columns, 10), expected, rtol=0, atol=0)


def test_views_and_parameters() -> None:
    assert_matches_dense(top_k, integers(8, 20, 0).T.requires_grad_(), integers(60, 8, 1)[::2], 3)


@pytest.mark.parametrize(
    ("rows", "k", "message"),
    [
        (torch.ones(2, 3), 0, "k is 0"),
        (torch.ones(2, 3), 6, "k is 6"),
        (torch.tensor([[1, torch.nan, 1]]), 1, "finite"),
        (torch.tensor([[1, -torch.inf, 1]]), 1, "finite"),
        (torch.full((2, 3), 3e38), 1, "finite"),
    ],
)
def test_bad_arguments(rows: Tensor, k: int, message: str) -> None:
    with pytest.raises(ValueError, match=message):
        top_k(rows, torch.ones(5, 3), k)


@pytest.mark.parametrize(
    ("architecture", "features", "registers", "lanes"),
    [
        ("x86_64", "+avx,+fma,+avx512f", 32, 16),
        ("AMD64", "+avx,+fma,-avx512f", 16, 8),
        ("x86_64", "", 16, 4),
        ("arm64", "", 32, 4),
    ],
)
def test_tiles_fit_the_registers(
    architecture: str, features: str, registers: int, lanes: int
) -> None:
    tile = blocking_for(architecture, features)
    assert tile.lanes == lanes
    assert tile.vectors * (tile.width + 1) + 1 <= registers
    assert tile.lanes * tile.vectors <= 64  # the bits in score_tile's mask


def test_cached_code_is_dropped_when_a_file_it_uses_changes(tmp_path: Path) -> None:
    shutil.copy(jit.__file__, tmp_path)
    (tmp_path / "main.py").write_text(
        "from jit import compiled\nfrom other import VALUE\n"
        "@compiled\ndef value(): return VALUE\nprint(value())"
    )
    for value in (1, 22):
        (tmp_path / "other.py").write_text(f"VALUE = {value}")
        assert int(subprocess.check_output([sys.executable, tmp_path / "main.py"])) == value
