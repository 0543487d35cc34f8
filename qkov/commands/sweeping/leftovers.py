"""The temporary copies of the project that killed sweeps have left. DVC never removes them."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import psutil

NAME_PREFIX = "sweep-"  # of a sweep's experiments
EXPERIMENTS = Path(".dvc/tmp/exps")
COPIES = EXPERIMENTS / "standalone"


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
