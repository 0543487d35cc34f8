"""Making and upgrading a workspace.

It holds its own copy of the pipeline's code. So upgrading the package changes nothing in it,
and once its code is refreshed, DVC reruns exactly the stages whose code changed.
"""

import hashlib
import json
import shutil
import subprocess
from pathlib import Path

from qkov.commands.workspace.params import merged_params
from qkov.commands.workspace.template import (
    LINE_FILES,
    MANAGED,
    PACKAGE,
    RETIRED_LINES,
    SAMPLES,
    STARTERS,
    files_of,
)
from qkov.inputs.text import read_text
from qkov.params.reading import read_yaml
from qkov.runtime.errors import QkovError
from qkov.store.atomic import write_bytes, write_json

MANIFEST = ".qkov.json"  # the hash of each file as qkov wrote it, to tell it from the user's
FORMAT_VERSION = 1
OUTPUT_KINDS = ("outs", "metrics", "plots")
README = b"""# A qkov workspace

Edit `params.yaml`, run `dvc repro`, and read `reports/report.md`. The manual is in `docs/`.
"""


def _hash(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else None


def _recorded(folder: Path) -> dict[str, str]:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        version, files = manifest["format_version"], dict(manifest["files"])
    except (ValueError, KeyError, TypeError):
        raise QkovError(f"{folder / MANIFEST} is damaged. Restore it from git.") from None
    if version > FORMAT_VERSION:
        raise QkovError(f"{folder} was made by a newer qkov. Upgrade the package first.")
    return {
        name: x
        for name, x in files.items()
        if (folder / name).resolve().is_relative_to(folder.resolve())
    }


def _remove(file: Path) -> None:
    """With the folders that it leaves empty, which Python would still import."""
    file.unlink()
    for folder in file.parents:
        if any(path.name != "__pycache__" for path in folder.iterdir()):
            break
        shutil.rmtree(folder)


def _refresh(folder: Path, recorded: dict[str, str], model: str | None, first: bool) -> list[str]:
    """Everything is checked before anything is written. Returns the paths that were written."""
    managed = files_of(MANAGED)
    hashes = {name: _hash(path) for name, path in managed.items()}
    now = {name: _hash(folder / name) for name in {*managed, *recorded}}
    due = [
        n for n in managed if now[n] != hashes[n] and (not now[n] or recorded.get(n) != hashes[n])
    ]
    if theirs := [name for name in due if now[name] not in (None, recorded.get(name))]:
        raise QkovError(
            f"qkov would have to overwrite your {', '.join(theirs)} in {folder}, so it changed "
            "nothing. Move each aside and run this again, or choose another folder."
        )
    contents = {name: managed[name].read_bytes() for name in due}
    starters = files_of(STARTERS)
    contents["params.yaml"] = merged_params(
        folder / "params.yaml", starters.pop("params.yaml"), model
    )
    # A sample comes with its section of the parameters, and never into a folder of the user's.
    sections = (
        {} if first or not (folder / "params.yaml").exists() else read_yaml(folder / "params.yaml")
    )
    for section, sample in SAMPLES.items():
        if section not in sections and not (folder / sample).exists():
            contents |= {name: path.read_bytes() for name, path in files_of((sample,)).items()}
    if first:
        fresh = {
            name: path.read_bytes()
            for name, path in starters.items()
            if not name.startswith("data/")
        }
        fresh["README.md"] = README
        contents |= {name: x for name, x in fresh.items() if not (folder / name).exists()}
    for name, path in files_of(LINE_FILES).items():
        own = read_text(folder / name).splitlines() if (folder / name).exists() else []
        kept = own if first else [line for line in own if line not in RETIRED_LINES]
        lines = [*kept, *(line for line in read_text(path).splitlines() if line not in own)]
        if lines != own:
            contents[name] = "\n".join([*lines, ""]).encode()

    for name, data in contents.items():
        write_bytes(folder / name, data)
    for name in recorded.keys() - managed.keys():
        if now[name] == recorded[name]:
            _remove(folder / name)
    write_json(folder / MANIFEST, {"format_version": FORMAT_VERSION, "files": hashes})
    return [*contents, MANIFEST]


def _git(folder: Path, *arguments: str, check: bool = True) -> str:
    done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True)
    if check and done.returncode:
        raise QkovError(
            f"{folder} is set up, but git failed: {done.stderr.strip()}\nCommit it by hand."
        )
    return done.stdout.strip()


def _outputs() -> list[str]:
    stages = read_yaml(files_of(("dvc.yaml",))["dvc.yaml"])["stages"].values()
    outs = [out for stage in stages for kind in OUTPUT_KINDS for out in stage.get(kind, [])]
    return [out if isinstance(out, str) else next(iter(out)) for out in outs]


def create(folder: Path, model: str | None) -> None:
    if (folder / MANIFEST).exists():
        raise QkovError(f"{folder} is a workspace already. `qkov init --upgrade` refreshes it.")
    if model is not None and (folder / "params.yaml").exists():
        raise QkovError(
            f"{folder} has your params.yaml. Leave out --model, and set model.name there."
        )
    if taken := [name for name in _outputs() if (folder / name).exists()]:
        raise QkovError(
            f"The pipeline would overwrite your {', '.join(taken)} in {folder}, so qkov changed "
            "nothing. Move each aside and run this again, or choose another folder."
        )
    if not shutil.which("git"):
        raise QkovError("qkov init needs git, which is not on PATH. Install it.")
    written = _refresh(folder, {}, model, first=True)
    _git(folder, "init", "--quiet")
    _git(folder, "add", "--force", "--", *written)
    known = all(_git(folder, "config", f"user.{key}", check=False) for key in ("name", "email"))
    author = () if known else ("-c", "user.name=qkov", "-c", "user.email=qkov@example.org")
    _git(folder, *author, "commit", "--quiet", "-m", "Start a qkov workspace", "--", *written)


def upgrade(folder: Path) -> None:
    if not (folder / MANIFEST).exists():
        raise QkovError(f"{folder} is not a workspace: it has no {MANIFEST}. Leave out --upgrade.")
    if (PACKAGE.parent / MANIFEST).exists():
        raise QkovError(
            f"This qkov is the copy in the workspace {PACKAGE.parent}, so it has nothing newer to "
            "give. Install the new qkov in another environment, and run its `qkov init --upgrade`."
        )
    _refresh(folder, _recorded(folder), None, first=False)
