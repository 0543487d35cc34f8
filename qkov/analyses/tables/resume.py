"""Finished work, kept outside a stage's outputs, which DVC deletes before every run."""

import hashlib
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch

from qkov import kernels
from qkov.store.atomic import write_text
from qkov.store.digest import digest_of
from qkov.store.tensors import load_tensors, save_tensors

Block = dict[str, torch.Tensor]


class Resume:
    """Kept work is used only if the inputs, and the code that is running, are the same."""

    def __init__(self, folder: Path, *inputs: object) -> None:
        ours = [m for n, m in sys.modules.items() if n == "__main__" or n.startswith("qkov.")]
        loaded = {Path(file) for m in ours if (file := getattr(m, "__file__", None))}
        code = digest_of(loaded | {*Path(kernels.__file__).parent.glob("*.py")})
        everything = repr((code, torch.__version__, torch.get_default_device(), inputs))
        key = hashlib.sha256(everything.encode()).hexdigest()[:16]
        self.folder, self.own = folder, folder / key
        if not self.own.exists():
            self.clear()

    def blocks(self, name: object, compute: Iterable[Block]) -> Iterator[Block]:
        """`compute` is lazy, and is never started if an earlier run got to its end."""
        done = self.own / f"{name}.done"
        if done.exists():
            for n in range(int(done.read_text())):
                yield load_tensors(self.own / f"{name}.{n}")
            return
        count = 0
        for block in compute:
            save_tensors(self.own / f"{name}.{count}", block)
            count += 1
            yield block
        write_text(done, str(count))

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
