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
    """Of the stages that have run."""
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


def unshared_inputs(paths: Iterable[str]) -> Iterator[str]:
    if not shutil.which("git"):
        return
    for path in paths:
        if Path(path).exists() and not Path(f"{path.rstrip('/')}.dvc").exists():
            command = ["git", "--literal-pathspecs", "ls-files", "--others", "-z", "--exclude=.*"]
            listed = subprocess.run([*command, "--", path], capture_output=True).stdout
            if first := listed.partition(b"\0")[0].decode(errors="replace"):
                yield (
                    f"{first} is not in git, so a clone, and `dvc exp run --queue` or `--temp`, "
                    f"would run without it. Add {path} to git."
                )
