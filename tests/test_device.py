"""Choosing a device, and giving up on one. benchmarks/devices.py compares a real GPU's tables."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.devices import differences
from qkov.analyses.describe import links
from qkov.api import Circuits
from qkov.circuits import arrays
from qkov.circuits.arrays import LEAST_MULTIPLIES, times
from qkov.engine import sampling
from qkov.kernels import jit
from qkov.models.run.products import through
from qkov.runtime import device
from qkov.runtime.device import choose_device, on_device
from qkov.runtime.errors import QkovError
from tests.made_models import FAMILIES, write_huggingface, write_legacy
from tests.pretend_gpu import PretendGpu
from tests.projects import BRIEF, STAGES
from tests.test_other_models import factor

CPU_KERNELS = ("qkov.kernels.cpu.top_k", "qkov.kernels.cpu.self_rank")


def test_the_device_comes_from_the_environment(monkeypatch):
    monkeypatch.setenv("QKOV_DEVICE", "cpu")
    assert choose_device().type == "cpu"
    for wrong in ("gpu", "cuda:99"):
        monkeypatch.setenv("QKOV_DEVICE", wrong)
        with pytest.raises(QkovError, match="QKOV_DEVICE"):
            choose_device()


def test_a_gpu_that_is_too_old(monkeypatch, capsys):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nmore")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", no_kernel)
    monkeypatch.setenv("QKOV_DEVICE", "auto")
    assert choose_device().type == "cpu"
    assert "Running on the CPU, because this build of torch" in capsys.readouterr().err
    monkeypatch.setenv("QKOV_DEVICE", "cuda")
    with pytest.raises(QkovError, match="no kernel image"):
        choose_device()


def test_work_that_does_not_fit_on_the_gpu_starts_again_on_the_cpu(monkeypatch, capsys):
    tried = []

    @on_device
    def work():
        tried.append(torch.zeros(1).device.type)
        if tried[-1] != "cpu":
            raise torch.OutOfMemoryError

    monkeypatch.setattr(device, "choose_device", lambda: torch.device("meta"))
    monkeypatch.setenv("QKOV_DEVICE", "auto")
    work()
    assert tried == ["meta", "cpu"]
    assert "too little free memory" in capsys.readouterr().err


@pytest.mark.parametrize("has_fitted", [False, True])
def test_a_model_that_never_fitted_is_not_sent_to_the_gpu_again(small, monkeypatch, has_fitted):
    tried = []

    def work(_, fits):
        tried.append(torch.get_default_device().type)
        if tried[-1] != "cpu" and not fits:
            raise torch.OutOfMemoryError

    monkeypatch.setattr(device, "choose_device", lambda: torch.device("meta"))
    monkeypatch.setenv("QKOV_DEVICE", "auto")
    runner = Circuits(small)._runner
    for fits in (has_fitted, False, True):
        runner.call({}, work, fits)
    assert tried == ["meta", *(["meta", "cpu", "meta"] if has_fitted else ["cpu"] * 3)]
    assert (torch.device("meta") in runner.by_device) == has_fitted


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: torch.ones(2).numpy(),
        lambda: torch.ones(2) + torch.ones(2, device="cpu"),
        lambda: torch.ones(2) + torch.from_numpy(np.ones(2)),
        lambda: torch.rand(2, generator=torch.Generator()),
    ],
)
def test_the_stand_in_refuses_what_a_gpu_would(mistake):
    with PretendGpu(), pytest.raises(AssertionError):
        mistake()


@pytest.mark.slow
@pytest.mark.parametrize("family", ["attention-only", "gemma2", "olmo2"])
def test_every_stage_keeps_to_one_device_and_gives_the_cpu_s_tables(tmp_path, monkeypatch, family):
    """The second run has none of the CPU's kernels, so that its tables come from other code."""
    monkeypatch.setattr(links, "GPT2_DRAWS", 256)
    monkeypatch.setattr(sampling, "NOISE_STARTS", 2**14)
    changes = BRIEF | {
        "corpus.run_tokens": 1280,
        "prompts": {"a": {"text": "one of the", "contrast": "one in the"}},
        "tables.ranking": "paper" if family == "olmo2" else "auto",
    }
    if family in FAMILIES:
        model = write_huggingface(tmp_path / "m", family, **FAMILIES[family])
    else:
        model = write_legacy(tmp_path / "m")
    stages = STAGES[: STAGES.index("roles")]
    factor(tmp_path / "cpu", model, stages, **changes)
    monkeypatch.setattr(device, "choose_device", PretendGpu)
    for kernel in CPU_KERNELS:
        monkeypatch.setattr(kernel, lambda *_, **__: pytest.fail("a kernel of the CPU's ran"))
    factor(tmp_path / "gpu", model, stages, **changes)
    found = list(differences(tmp_path / "cpu", tmp_path / "gpu"))
    assert len(found) > 30
    assert [(name, same, gap) for name, same, gap in found if same < 0.99 or gap > 1e-3] == []


def test_kernels_compile_with_nowhere_to_cache_them(monkeypatch):
    from numba.core import caching

    def double(x):
        return 2 * x

    monkeypatch.setattr(caching.CacheImpl, "_locator_classes", [])
    assert jit.compiled(double)(21) == 42


@pytest.fixture(scope="module", params=["oneDNN", "torch"])
def either_routine(request):
    """The processor chooses one for products."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrays, "_is_onednn_quicker", lambda _: request.param == "oneDNN")
        yield


@pytest.mark.usefixtures("either_routine")
@settings(max_examples=8)
@given(st.integers(0, 99), st.booleans(), st.sampled_from([torch.float32, torch.bfloat16]))
def test_quick_products_and_their_gradients_are_the_plain_ones(seed, transposed, dtype):
    torch.manual_seed(seed)
    x = torch.randn(2, 1 + seed % 9, 3000).requires_grad_()
    W = (torch.randn(800, 3000).T if transposed else torch.randn(3000, 800)).to(dtype)
    expected, found = x @ W.float(), through(x, W)
    assert torch.allclose(found, expected, atol=1e-3)
    assert torch.allclose(times(x.detach(), W.float()), expected, atol=1e-3)
    slopes = (torch.autograd.grad(y, x, expected / 50)[0] for y in (found, expected))
    assert torch.allclose(*slopes, atol=1e-3)


@pytest.mark.parametrize("varying", [0, 1])
@pytest.mark.usefixtures("either_routine")
def test_a_product_large_enough_for_the_quick_routine_carries_its_gradient(varying):
    torch.manual_seed(0)
    operands = [torch.randn(64, 512), torch.randn(512, 256)]
    assert LEAST_MULTIPLIES <= 64 * 512 * 256
    leaf = operands[varying].requires_grad_()
    (slope,) = torch.autograd.grad(times(*operands).sum(), leaf)
    by_hand = operands[1].sum(1) if varying == 0 else operands[0].sum(0)[:, None]
    assert torch.allclose(slope, by_hand.expand_as(slope), atol=1e-3)
