"""torch's global settings change no answer, and are left as they were."""

from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
import torch

from qkov.api import Circuits, QkovError
from qkov.runtime.device import on_device
from tests.made_models import write_legacy
from tests.projects import outputs, run_stages

ROWS = [("one of the", "one in the", " the", " and")]
MATMULS = (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul)


@contextmanager
def changed(write, value, usual):
    write(value)
    try:
        yield
    finally:
        write(usual)


@contextmanager
def low_precision():
    with changed(torch.set_float32_matmul_precision, "medium", "highest"):
        yield
    for matmul in MATMULS:
        matmul.fp32_precision = "none"


@contextmanager
def seeded():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(7)
        yield


SETTINGS = {
    "no grad": torch.no_grad,
    "inference": torch.inference_mode,
    "anomalies": partial(torch.autograd.set_detect_anomaly, True),
    "autocast": partial(torch.autocast, "cpu"),
    "float64": partial(changed, torch.set_default_dtype, torch.float64, torch.float32),
    "bfloat16": partial(changed, torch.set_default_dtype, torch.bfloat16, torch.float32),
    "device": partial(changed, torch.set_default_device, "meta", None),
    "precision": low_precision,
    "tf32": partial(torch.backends.flags, fp32_precision="tf32"),
    "deterministic": partial(changed, torch.set_deterministic_debug_mode, "error", "default"),
    "seed": seeded,
}


def settings():
    return {
        "grad": torch.is_grad_enabled(),
        "inference": torch.is_inference_mode_enabled(),
        "anomalies": torch.is_anomaly_enabled(),
        "autocast": [torch.is_autocast_enabled(kind) for kind in ("cpu", "cuda")],
        "dtype": torch.get_default_dtype(),
        "device": torch.get_default_device(),
        "reduced": [matmul.fp32_precision in ("tf32", "bf16") for matmul in MATMULS],
        "deterministic": torch.get_deterministic_debug_mode(),
        "threads": torch.get_num_threads(),
    }


def state():
    precisions = [matmul.fp32_precision for matmul in MATMULS]
    return settings(), precisions, torch.get_rng_state().tolist()


def answers(project, model):
    built = Circuits.from_model(model)
    return [
        built.ov("L1H1").block([3, 9]),
        built.attention("one of the"),
        built.patch(ROWS, budget=2)["effect"],
        Circuits(project).attention("one of the", described=True),
    ]


@pytest.fixture(scope="module")
def plain(small):
    return answers(small, small / "models/small")


@pytest.mark.parametrize("name", SETTINGS)
def test_answers_are_the_plain_ones(small, plain, tmp_path, name):
    model = write_legacy(tmp_path / "m")
    at_first = state()
    with SETTINGS[name]():
        before = state()
        found = answers(small, model)
        with pytest.raises(QkovError, match="four texts"):
            Circuits(small).patch([("a", "b")])
        assert state() == before
        inside = on_device(settings)()
    assert state() == at_first
    assert inside == on_device(settings)()
    for one, expected in zip(found, plain, strict=True):
        np.testing.assert_array_equal(one, expected)


def test_the_number_of_threads_changes_only_the_rounding(small, plain, tmp_path):
    with changed(torch.set_num_threads, 3, torch.get_num_threads()):
        found = answers(small, write_legacy(tmp_path / "m"))
        assert torch.get_num_threads() == 3
    for one, expected in zip(found, plain, strict=True):
        np.testing.assert_allclose(one, expected, atol=1e-5)


@pytest.mark.slow
def test_a_model_of_transformers_and_the_stages_get_them_too(small, scratch, factored):
    project = factored("llama")
    with (
        torch.inference_mode(),
        SETTINGS["autocast"](),
        SETTINGS["float64"](),
        SETTINGS["device"](),
    ):
        before = state()
        found = Circuits.from_model(project / "m").attention("one of the")
        run_stages(scratch, ["factor", "eigen", "prompts"])
        assert state() == before
    np.testing.assert_array_equal(found, Circuits(project).attention("one of the"))
    assert outputs(scratch) == outputs(small)
