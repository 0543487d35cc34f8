"""Finished work, kept outside a stage's outputs, which DVC deletes before every run."""

import hashlib
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch

from qkov import kernels
from qkov.analyses.tables.block import Block
from qkov.circuits.components import Head
from qkov.store.atomic import write_text
from qkov.store.digest import digest_of
from qkov.store.tensors import load_tensors, save_tensors


def _running_code() -> set[Path]:
    """The stage's script, what it has imported of qkov, and the kernels, which come later."""
    files = set(Path(kernels.__file__).parent.glob("*.py"))
    for name, module in list(sys.modules.items()):
        is_ours = name == "__main__" or name.startswith("qkov.")
        if is_ours and (file := getattr(module, "__file__", None)):
            files.add(Path(file))
    return files


class Resume:
    """Kept work is used only if the inputs, and the code that is running, are the same."""

    def __init__(self, folder: Path, *inputs: object) -> None:
        code = digest_of(_running_code())
        everything = repr((code, torch.__version__, torch.get_default_device(), inputs))
        self.folder = folder
        self.this_run = folder / hashlib.sha256(everything.encode()).hexdigest()[:16]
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
            save_tensors(self.this_run / f"{head}.{count}", block._asdict())
            count += 1
            yield block
        write_text(done, str(count))

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
