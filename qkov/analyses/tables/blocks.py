"""The unit in which the tables are computed, written, and kept for a run that resumes.

Finished blocks are kept outside the stage's outputs, which DVC deletes before every run.
"""

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from qkov import kernels
from qkov.circuits.components import Head
from qkov.store.atomic import write_text
from qkov.store.digest import key_of
from qkov.store.memo import RunningCode
from qkov.store.tensors import load_tensors, save_tensors


class Block(NamedTuple):
    """One head's top entries for some sources, the best first."""

    sources: Int[Tensor, " source"]
    qk: Float[Tensor, "source k"]
    dests: Int[Tensor, "source k"]
    ov: Float[Tensor, "source k"]
    outs: Int[Tensor, "source k"]


class Resume:
    """Kept work is used only if the inputs, and the code that is running, are the same."""

    def __init__(self, folder: Path, *inputs: object) -> None:
        self.code = RunningCode(*Path(kernels.__file__).parent.glob("*.py"))
        self.folder = folder
        self.this_run = folder / key_of(self.code.key, torch.get_default_device(), inputs)
        if not self.this_run.exists():
            self.clear()

    def blocks(self, head: Head, compute: Iterable[Block]) -> Iterator[Block]:
        """`compute` is lazy, and is never started if an earlier run got to its end."""
        done = self.this_run / f"{head}.done"  # it holds the number of blocks
        if done.exists():
            for index in range(int(done.read_text())):
                yield Block(**load_tensors(self.this_run / f"{head}.{index}"))
            return
        count = 0
        for block in compute:
            self.code.require_same()
            save_tensors(self.this_run / f"{head}.{count}", block._asdict())
            count += 1
            yield block
        write_text(done, str(count))

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
