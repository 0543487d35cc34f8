"""Running one DVC experiment in a temporary copy of the workspace.

The copies that killed sweeps have left are cleared first, since DVC never removes them.
"""

import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from qkov.runtime.errors import QkovError
from qkov.shipped import PACKAGE

NAME_PREFIX = "sweep-"  # of a sweep's experiments
EXPERIMENTS = Path(".dvc/tmp/exps")
COPIES = EXPERIMENTS / "standalone"
DVC = "qkov.commands.sweeping.dvc_without_inputs"
CODE = ("qkov", "stages")
PROGRESS_BAR = "%|"  # marks a line that one has drawn
ERROR_LINES = 3  # of a failed run's last output, which hold the stage's message and DVC's


def _running_arguments() -> set[str]:
    """The arguments of every process. A running experiment's name is among them."""
    arguments: set[str] = set()
    for process in psutil.process_iter(["cmdline"]):
        arguments.update(process.info["cmdline"] or [])
    return arguments


def clear_leftovers(root: Path) -> None:
    """Remove killed sweeps' copies. Those of other experiments and of running sweeps stay."""
    records = list((root / EXPERIMENTS).glob("run/*/*.run"))  # DVC writes one as it starts a copy
    running = _running_arguments()  # afterwards, so that it has every record's process
    for file in records:
        with suppress(ValueError, KeyError, OSError):  # DVC may be writing it
            record = json.loads(file.read_bytes())
            name = str(record["name"])
            if name.startswith(NAME_PREFIX) and name not in running:
                # Its folder is found by name, since the project may have moved.
                copy = root / COPIES / Path(record["root_dir"]).name
                if copy.name.startswith("tmp") and copy.exists():
                    shutil.rmtree(copy)
                shutil.rmtree(file.parent)


def _git_files(root: Path, *arguments: str | Path) -> list[str]:
    command = ["git", "--literal-pathspecs", "ls-files", "-z", *arguments]
    listed = subprocess.run(command, cwd=root, capture_output=True, encoding="utf-8").stdout
    return [name for name in listed.split("\0") if name]


def _not_in_git(root: Path, inputs: list[str]) -> list[str]:
    """The code and the inputs that DVC's temporary copy would leave out without a word."""
    in_project = [
        path for path in inputs if (root / path).exists() and not path.startswith(("/", ".."))
    ]
    to_copy = set()
    for name in _git_files(root, "--others", "--directory", "--", *CODE, *in_project):
        if "__pycache__" in name:
            continue
        path = Path(name)
        # DVC makes a folder's parents, but not a file's.
        has_no_folder = (root / path).is_file() and not _git_files(root, "--", path.parent)
        to_copy.add((path.parent if has_no_folder else path).as_posix())
    return sorted(to_copy)


def _run_dvc(root: Path, arguments: list[str]) -> None:
    # A stage's command is `python`, which has to be this one.
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    with subprocess.Popen(
        [sys.executable, "-m", DVC, "--cd", root, *arguments],
        cwd=PACKAGE.parent,  # so that `-m` finds this qkov, and not a workspace's older copy
        env=os.environ | {"PATH": search_path},
        stdin=subprocess.DEVNULL,  # or DVC would stop to ask about results that a remote lacks
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
    ) as dvc:
        try:
            _, errors = dvc.communicate()
        except KeyboardInterrupt:
            dvc.communicate()  # Ctrl-C has reached DVC too, which needs time to remove its copy
            raise
    if dvc.returncode:
        lines = errors.splitlines()
        messages = [line for line in lines if line.strip() and PROGRESS_BAR not in line]
        raise QkovError(" ".join(messages[-ERROR_LINES:]) or "DVC was killed.")


def run_experiment(
    root: Path, name: str, setting: str, stages: list[str], inputs: list[str], pull: bool
) -> None:
    """`setting` is as `dvc exp run -S` takes it. `inputs` are the paths that the run reads.

    With `pull`, a stage that the remote has is taken from there.
    """
    clear_leftovers(root)
    arguments = ["exp", "run", "--temp", "--name", name, "--set-param", setting]
    arguments += [f"--copy-paths={path}" for path in _not_in_git(root, inputs)]
    if pull:
        arguments.append("--pull")
    _run_dvc(root, [*arguments, *stages])
