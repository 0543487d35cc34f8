"""torch's global settings, which a notebook may have changed for work of its own."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, TypeVar

Value = TypeVar("Value")
NOT_DETERMINISTIC = 0  # torch's number for that mode
FULL = "ieee"
INHERITED = "none"  # a backend's precision, while it follows torch.backends.fp32_precision


@contextmanager
def _set_to(
    plain: Value, read: Callable[[], Value], write: Callable[[Value], None]
) -> Iterator[None]:
    with ExitStack() as undo:
        if read() != plain:
            undo.callback(write, read())
            write(plain)
        yield


def _full_precision(matmul: Any) -> AbstractContextManager[None]:
    """No TF32 or bfloat16 inside a backend's products."""

    def read() -> str:
        return FULL if matmul.fp32_precision == INHERITED else str(matmul.fp32_precision)

    def write(precision: str) -> None:
        # An inherited value reads like the backend's own, and must go back to being inherited.
        matmul.fp32_precision = INHERITED
        if matmul.fp32_precision != precision:
            matmul.fp32_precision = precision

    return _set_to(FULL, read, write)


@contextmanager
def plain_settings() -> Iterator[None]:
    """torch as a new process has it, on the CPU. The caller's settings come back afterwards.

    The number of threads stays: it is the user's share of the machine.
    """
    import torch

    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autograd.set_detect_anomaly(False),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False),
        _set_to(torch.float32, torch.get_default_dtype, torch.set_default_dtype),
        _set_to(
            NOT_DETERMINISTIC,
            torch.get_deterministic_debug_mode,
            torch.set_deterministic_debug_mode,
        ),
        _full_precision(torch.backends.cuda.matmul),
        _full_precision(torch.backends.mkldnn.matmul),  # type: ignore[attr-defined]
        torch.random.fork_rng(devices=[]),  # libraries draw numbers as they build a model
        ExitStack() as device,
    ):
        if torch.get_default_device().type != "cpu":  # naming a device slows every operation
            device.enter_context(torch.device("cpu"))
        yield
