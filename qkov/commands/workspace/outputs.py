"""What `qkov check` says about the results so far, and about inputs that others would not get."""

import shutil
import subprocess
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from qkov.catalogue import tables
from qkov.circuits.architecture import FACTORS
from qkov.circuits.factors import Factors
from qkov.measures.description import load_description
from qkov.runtime.errors import QkovError
from qkov.store.parquet import DATA, read_origin


def damaged_outputs() -> Iterator[str]:
    """A note for each output that cannot be opened, of the stages that have run."""
    files = [DATA / f"{table.name}.parquet" for table in tables()]
    readers: list[Callable[[], object]] = [partial(load_description, numpy=True)]
    readers += [partial(read_origin, file) for file in files if file.parent.is_dir()]
    if FACTORS.is_dir():
        readers.append(partial(Factors.load, numpy=True))
    for read in readers:
        try:
            read()
        except QkovError as error:
            yield str(error)


def _first_untracked(path: str) -> str:
    """The first file there that git does not have, hidden ones aside. Empty if there is none."""
    command = ["git", "--literal-pathspecs", "ls-files", "--others", "-z", "--exclude=.*"]
    listing = subprocess.run([*command, "--", path], capture_output=True).stdout
    first, _, _ = listing.partition(b"\0")
    return first.decode(errors="replace")


def unshared_inputs(paths: Iterable[str]) -> Iterator[str]:
    """A note for each path that has files which neither git nor DVC tracks."""
    if not shutil.which("git"):
        return
    for path in paths:
        is_in_dvc = Path(f"{path.rstrip('/')}.dvc").exists()
        if is_in_dvc or not Path(path).exists():
            continue
        if file := _first_untracked(path):
            yield (
                f"{file} is not in git, so a clone, and `dvc exp run --queue` or `--temp`, "
                f"would run without it. Add {path} to git."
            )
