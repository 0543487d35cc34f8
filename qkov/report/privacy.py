"""What keeps text that git lacks out of git, to which the report goes.

The report quotes no passage of the corpus. It does quote tasks and pairs, so it is made from
those alone whose files go to git with it. The explorer, which git ignores, has them all.
"""

import os
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

import pandas as pd

from qkov.inputs.text import text_files
from qkov.params.reading import PARAMS
from qkov.store.run import Run

TRACKED = ("--cached",)
TRACKED_OR_NEW = ("--cached", "--others", "--exclude-standard")  # what `git add --all` leaves
IN_EXPERIMENT = "DVC_EXP_BASELINE_REV"  # DVC sets it for an experiment's stages
EXPERIMENT_START = "refs/exps/exec/EXEC_MERGE"  # the user's tracked files, edits included


def _git(*arguments: str | Path) -> str:
    """What it prints, which is nothing if it fails."""
    if not shutil.which("git"):
        return ""
    return os.fsdecode(subprocess.run(["git", *arguments], capture_output=True).stdout)


def _project_is_in_git() -> bool:
    here = Path.cwd()
    has_repository = any((folder / ".git").exists() for folder in (here, *here.parents))
    return has_repository and not _git("check-ignore", PARAMS)


def _input_files(path: Path) -> list[Path]:
    return text_files(path, str(PARAMS), may_be_empty=True) if path.exists() else []


def lacked_by_git(path: Path, listing: tuple[str, ...]) -> list[Path]:
    """The input's files that `git ls-files` leaves out. Of a link, git has only the name."""
    names = _git("ls-files", "-z", *listing, "--", ":/").split("\0")
    listed = {Path(os.path.abspath(name)) for name in names}
    return [file for file in _input_files(path) if file.resolve() not in listed]


def unstage_inputs(paths: Iterable[Path]) -> None:
    """In an experiment, take back the untracked inputs that DVC has added for its commit.

    It adds a stage's inputs as that stage ends, and the report comes after all that read a user's.
    """
    if IN_EXPERIMENT in os.environ:
        for path in paths:
            _git("--literal-pathspecs", "reset", "--quiet", EXPERIMENT_START, "--", path)


def _private_names(names: Iterable[str], path: Path) -> set[str]:
    """Of these tasks or relations, each of which is named after a file in `path`."""
    # An experiment commits the report at once. Otherwise the user does, with any new files.
    lacked = lacked_by_git(path, TRACKED if IN_EXPERIMENT in os.environ else TRACKED_OR_NEW)
    files = _input_files(path)
    private = set()
    for name in set(names):
        stem = PurePosixPath(name).name
        own = {file for file in files if f"{file.name}.".startswith(f"{stem}.")}
        if not own or own.intersection(lacked):
            private.add(name)
    return private


class QuotableRun(Run):
    """A run without the tasks and relations whose files stay out of git."""

    def __init__(self, tasks: Path, pairs: Path) -> None:
        super().__init__()
        self._withheld: dict[str, set[str]] = {}  # by the column that names them
        inputs = [("task", "patching/summary", tasks), ("relation", "relations/pairs", pairs)]
        if _project_is_in_git():
            for column, table, path in inputs:
                self._withheld[column] = _private_names(super().table(table)[column], path)
        self.n_withheld = sum(map(len, self._withheld.values()))

    def table(self, name: str) -> pd.DataFrame:
        table = super().table(name)
        for column in self._withheld.keys() & set(table):
            table = table[~table[column].isin(self._withheld[column])]
        return table
