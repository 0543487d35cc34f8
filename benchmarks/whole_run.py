"""The whole default run, beside that of the last release."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from benchmarks.lines import Line
from benchmarks.processes import Measured, command
from qkov.runtime.errors import QkovError

LAST_RELEASE = "618bec7"
TARGET = 1.4
WORK = "Whole default run"
PEER = f"the same at {LAST_RELEASE}"


def _run(revision: str) -> Measured:
    """From a clone with no results. The model is already downloaded."""
    with TemporaryDirectory() as scratch:
        folder = Path(scratch, "project")
        command(["git", "clone", "--quiet", ".", folder])
        command(["git", "checkout", "--quiet", revision], folder)
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        with patch.dict(os.environ, PATH=path, DVC_SITE_CACHE_DIR=str(Path(scratch, "site"))):
            return command(["dvc", "repro", "--force"], folder)


def lines(quick: bool) -> Iterator[Line]:
    if quick:
        yield Line(WORK, PEER, Measured(), None, "time", TARGET, note="it has no quick size")
        return
    try:
        command(["git", "cat-file", "-e", LAST_RELEASE])
    except QkovError:
        yield Line(WORK, PEER, Measured(), None, "time", TARGET, note="git lacks that commit here")
        return
    ours = _run("HEAD")
    peer = _run(LAST_RELEASE)
    counts = [len(re.findall("Running stage", run.answer)) for run in (ours, peer)]
    note = f"the last commit's {counts[0]} stages, against {counts[1]}"
    yield Line(WORK, PEER, ours, peer, "time", TARGET, note=note)
