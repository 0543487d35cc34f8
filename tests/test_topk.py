"""top_k against the dense product, on the compiled path and on the GPU path run on the CPU."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numba
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import Tensor

from qkov.kernels import cpu, jit, screen, strips
from qkov.kernels.machine import (
    BYTE_PRODUCTS,
    COLUMN_REACH,
    HEIGHT,
    WIDTH,
    blocking_for,
    byte_products_for,
)
from qkov.kernels.tile import bound_tile
from qkov.kernels.topk import top_k

TopK = Callable[[Tensor, Tensor, int], tuple[Tensor, Tensor]]

both_paths = pytest.mark.parametrize("path", [top_k, strips.top_k], ids=["compiled", "strips"])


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


@pytest.mark.parametrize(
    ("features", "expected"),
    [
        ("+avx,+fma,+avx512f,+avx512vnni", "vnni"),
        ("+avx,+avx2,+fma,+avxvnni", "vnni"),
        ("+avx,+avx2,+fma,+avx512f,-avx512vnni,+avxvnni", None),
        ("+avx,+avx2,+fma,-avxvnni", "avx2"),
        ("+avx,-avx2,+fma", None),
        ("+neon,+dotprod", None),
    ],
)
def test_only_machines_with_byte_products_screen(features: str, expected: str | None) -> None:
    assert byte_products_for(features) == expected


def spread(n: int, reach: float, seed: int) -> Tensor:
    """Sizes from 10^-reach to 10^reach."""
    return 10 ** (reach * (2 * torch.rand(n, generator=torch.Generator().manual_seed(seed)) - 1))


def every_third(n: int, size: float) -> Tensor:
    return torch.where(torch.arange(n) % 3 == 0, size, 1.0)[:, None]


HARD: dict[str, Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]] = {
    "plain": lambda r, c: (r, c),
    "outlier dimensions": lambda r, c: (r * spread(r.shape[1], 4, 0), c * spread(r.shape[1], 4, 1)),
    "outlier vectors": lambda r, c: (
        r * spread(len(r), 9, 0)[:, None],
        c * spread(len(c), 9, 1)[:, None],
    ),
    "column offset": lambda r, c: (r, c + 1e4),
    "rounding decides": lambda r, c: (r, c + 3e6),
    "both offset": lambda r, c: (r - 1e3, c + 1e5),
    "zero vectors": lambda r, c: (r * every_third(len(r), 0), c * every_third(len(c), 0)),
    "zero columns": lambda r, c: (r, 0 * c),
    "denormal rows": lambda r, c: (r * every_third(len(r), 1e-42), c),
    "underflow": lambda r, c: (r * 1e-23, c * 1e-22),
    "near overflow": lambda r, c: (r * 1e-6, c * 5e37),
    "ties": lambda r, c: (r.round(), c.round()),
    "repeated columns": lambda r, c: (r, c[torch.arange(len(c)) % 37]),
    "all negative": lambda r, c: (-r.abs(), 1 + c.abs()),
}
hard_cases = pytest.mark.parametrize("case", HARD)
depths = pytest.mark.parametrize("d", [1, 2, 7, 64, 770])
needs_byte_products = pytest.mark.skipif(not BYTE_PRODUCTS, reason="no fast byte products here")


def in_float32(rows: Tensor, columns: Tensor, k: int) -> tuple[Tensor, Tensor]:
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cpu, "BYTE_PRODUCTS", None)
        return top_k(rows, columns, k)


def assert_same_bits(rows: Tensor, columns: Tensor, k: int) -> None:
    (scores, ids), expected = top_k(rows, columns, k), in_float32(rows, columns, k)
    assert torch.equal(ids, expected[1])
    assert torch.equal(scores.view(torch.int32), expected[0].view(torch.int32))


@hard_cases
@depths
@pytest.mark.parametrize("reach", [64, 127])
def test_the_bound_holds_for_every_entry(case: str, d: int, reach: int) -> None:
    rows, columns = HARD[case](normal(20, d, 0), normal(300, d, 1))
    scores, ids = in_float32(rows, columns, len(columns))
    dense = torch.empty_like(scores).scatter(1, ids, scores).numpy()
    left, right = screen.quantise(rows.numpy(), columns.numpy(), reach)
    assert np.abs(right.codes.view(np.int8)).max() <= reach
    sums = left.codes.view(np.uint8).astype(np.int64) @ right.codes.view(np.int8).T + right.starts
    bounds = left.offsets[:, None] + left.steps[:, None] * right.steps * sums
    assert (dense[:, right.ids] <= bounds).all()


@needs_byte_products
def test_the_largest_codes_are_summed_exactly() -> None:
    panel = np.full((3, 4 * HEIGHT), 255, np.uint8).view(np.int32)
    signs = np.resize([1, -1], WIDTH)
    codes = np.repeat(COLUMN_REACH * signs[:, None], 12, 1).astype(np.int8).view(np.int32)
    starts, steps = np.zeros(WIDTH, np.int32), np.ones(WIDTH, np.float32)
    floors, tile = np.zeros(HEIGHT, np.float32), np.zeros((WIDTH, HEIGHT), np.float32)
    numba.njit(lambda *args: bound_tile(*args))(panel, codes, starts, steps, 0, floors, tile)
    assert (tile == 12 * 255 * COLUMN_REACH * signs[:, None]).all()


@needs_byte_products
@hard_cases
@depths
@pytest.mark.parametrize("columns_per_rescore", [1, 20, 10**6])
def test_the_screen_changes_no_bit(
    monkeypatch: pytest.MonkeyPatch, case: str, d: int, columns_per_rescore: int
) -> None:
    """The three budgets leave almost no rows, some rows and all rows to the float32 scan."""
    monkeypatch.setattr(cpu, "screen_pays", lambda *_: cpu.BYTE_PRODUCTS)
    monkeypatch.setattr(cpu, "_COLUMNS_PER_RESCORE", columns_per_rescore)
    assert_same_bits(*HARD[case](normal(HEIGHT + 3, d, 0), normal(1003, d, 1)), 5)


@needs_byte_products
@pytest.mark.parametrize("threads", [1, 3])
def test_the_screen_settles_ordinary_rows(monkeypatch: pytest.MonkeyPatch, threads: int) -> None:
    rows, columns = normal(1200, 32, 0), 100 + normal(16_001, 32, 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    assert_same_bits(rows, columns, 10)
    monkeypatch.setattr(cpu, "keep_best", lambda *_: pytest.fail("a row was left to float32"))
    top_k(rows, columns, 10)


@pytest.mark.slow
def test_cached_code_is_dropped_when_a_file_it_uses_changes(tmp_path: Path) -> None:
    shutil.copy(jit.__file__, tmp_path)
    (tmp_path / "main.py").write_text(
        "from jit import compiled\nfrom other import VALUE\n"
        "@compiled\ndef value(): return VALUE\nprint(value())"
    )
    for value in (1, 22):
        (tmp_path / "other.py").write_text(f"VALUE = {value}")
        assert int(subprocess.check_output([sys.executable, tmp_path / "main.py"])) == value
