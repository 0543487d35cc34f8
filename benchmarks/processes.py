"""Each measurement in a process of its own, so that its peak memory is its own."""

import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from qkov.runtime.errors import QkovError

T = TypeVar("T")
Timed = tuple[float, object]  # seconds, and whatever shows that the answer is right
HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
SHOWN_OUTPUT = 3000  # characters, from the end, of a command that fails


@dataclass(frozen=True)
class Measured:
    seconds: float = 0.0
    peak: int = 0  # resident bytes, with the interpreter, its libraries and mapped files
    answer: Any = None  # from another process


def timed(work: Callable[[], T], repeats: int = 1) -> tuple[float, T]:
    """The shortest wall time, and the result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def command(words: Sequence[str | Path], folder: Path | None = None, **variables: str) -> Measured:
    """A whole command: its wall time, the peak of its largest process, and its standard output."""
    with TemporaryDirectory() as scratch:
        costs = Path(scratch, "costs")
        launch = [sys.executable, HERE / "launcher.py", costs, *words]
        done = subprocess.run(
            list(map(str, launch)),
            cwd=folder,
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            output = (done.stdout + done.stderr)[-SHOWN_OUTPUT:]
            raise QkovError(f"`{' '.join(map(str, words))}` failed:\n{output}")
        seconds, peak = costs.read_text().split()
    return Measured(float(seconds), int(peak), done.stdout)


def call(function: Callable[..., object], *args: object, folder: Path | None = None) -> Measured:
    """A function in a new interpreter. The time includes starting that, and the imports."""
    with TemporaryDirectory() as scratch:
        exchange = Path(scratch, "exchange")
        exchange.write_bytes(pickle.dumps((function, args)))
        words: list[str | Path] = [sys.executable, "-m", "benchmarks.processes", exchange]
        whole = command(words, folder, PYTHONPATH=str(ROOT))
        return replace(whole, answer=pickle.loads(exchange.read_bytes()))


def measure(function: Callable[..., Timed], *args: object) -> Measured:
    """As `call`, for a function that times the part of itself that counts."""
    whole = call(function, *args)
    seconds, answer = whole.answer
    return replace(whole, seconds=seconds, answer=answer)


def _serve(exchange: Path) -> None:
    function, args = pickle.loads(exchange.read_bytes())
    exchange.write_bytes(pickle.dumps(function(*args)))


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
