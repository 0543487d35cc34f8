"""`dvc repro` after a prompt edit, in a copy of the project, beside scripts that run the prompt."""

import math
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from ruamel.yaml import YAML

from benchmarks.inputs import MODEL
from benchmarks.lines import Line
from benchmarks.processes import HERE, Measured, command
from qkov.store.parquet import read_table

WORK = "dvc repro, prompt edited"
PROMPT = "benchmark"  # its name in params.yaml
WARM_UP = 'My friend Ralph wrote to me.\n"R'
TEXT = 'My friend Ralph came by today.\n"R'
LENS = "bare TransformerLens script"
PEERS = (  # a name, a script, and the target
    (LENS, "bare_lens.py", 2),
    ("bare transformers script", "bare_transformers.py", None),
)
COPIED = "qkov stages models data reports dvc.yaml params.yaml .gitignore .dvcignore"


def lines(quick: bool) -> Iterator[Line]:
    if quick:
        yield Line(WORK, LENS, Measured(), None, "time", 2, note="it has no quick size")
        return
    ours, probability = _edit_in_a_copy()
    note = "stages run: " + ", ".join(re.findall(r"Running stage '(\w+)'", ours.answer))
    for name, script, target in PEERS:
        peer = command([sys.executable, HERE / script, MODEL, TEXT])
        agrees = math.isclose(float(peer.answer.split()[-1]), probability, rel_tol=1e-3)
        yield Line(WORK, name, ours, peer, "time", target, agrees, note if target else "")


def _edit_in_a_copy() -> tuple[Measured, float]:
    """The second of two edits, and the probability that it found for the likeliest next token."""
    with TemporaryDirectory() as scratch:
        folder = Path(scratch, "project")
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        with patch.dict(os.environ, PATH=path, DVC_SITE_CACHE_DIR=str(Path(scratch, "site"))):
            _copy_project(folder)
            for text in (WARM_UP, TEXT):
                _set_prompt(folder / "params.yaml", text)
                measured = command(["dvc", "repro"], folder)
        summary = read_table(folder / "data/prompts/summary.parquet")
    return measured, float(summary[summary["prompt"] == PROMPT]["top_probability"].item())


def _copy_project(folder: Path) -> None:
    """Real copies, with a DVC cache of their own, recorded as up to date."""
    (folder / ".dvc").mkdir(parents=True)
    for name in COPIED.split():
        if Path(name).is_dir():
            shutil.copytree(name, folder / name)
        elif Path(name).exists():
            shutil.copy(name, folder / name)
    settings = "[core]\nanalytics = false\ncheck_update = false\n"
    if Path(".git").exists():
        command(["git", "init"], folder)
    else:
        settings += "no_scm = true\n"
    (folder / ".dvc/config").write_text(settings)
    command(["dvc", "commit", "--force"], folder)


def _set_prompt(file: Path, text: str) -> None:
    yaml = YAML()
    params = yaml.load(file)
    params["prompts"] = {**(params["prompts"] or {}), PROMPT: {"text": text, "answer": "alph"}}
    yaml.dump(params, file)
