"""Making and upgrading a workspace.

It holds its own copy of the pipeline's code. So upgrading the package changes nothing in it,
and once its code is refreshed, DVC reruns exactly the stages whose code changed.

Both commands work out all that they will write before they write any of it, so a refusal leaves
the folder as it was. If either is cut short, running it again finishes it. qkov/shipped.py says
which files are qkov's, which the user's, and which shared.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Collection
from pathlib import Path

from qkov.commands.workspace.manifest import (
    Hashes,
    Unfinished,
    hash_of,
    read_manifest,
    write_manifest,
)
from qkov.commands.workspace.params import merged_params
from qkov.inputs.text import read_text
from qkov.params.reading import read_yaml
from qkov.runtime.errors import QkovError
from qkov.runtime.stage import outputs_of
from qkov.shipped import (
    DVC_SETTINGS,
    LINE_FILES,
    MANAGED,
    MANIFEST,
    PACKAGE,
    RETIRED_LINES,
    SAMPLES,
    file_of,
    files_of,
)
from qkov.store.atomic import write_bytes

Contents = dict[str, bytes]  # files to write, by path in the workspace

README = b"""# A qkov workspace

Edit `params.yaml`, run `dvc repro`, and read `reports/report.md`. The manual is in `docs/`.
"""
MOVE_ASIDE = "Move each aside and run this again, or choose another folder."
GIT_WILDCARD = re.compile(r"[\\*?\[]| $")  # and a last space, which git would drop
STAND_IN_AUTHOR = ("-c", "user.name=qkov", "-c", "user.email=qkov@example.org")


def _contents_of(entries: tuple[str, ...]) -> Contents:
    return {name: file.read_bytes() for name, file in files_of(entries).items()}


def _code(folder: Path, installed: Hashes) -> Contents:
    """qkov's own files, where they are missing or this release has changed them.

    `installed` is what qkov last wrote. A file that the user has edited since then stays, unless
    this release changes it too: then neither version can win, and nothing is done.
    """
    contents = {}
    conflicts = []
    for name, original in files_of(MANAGED).items():
        if (folder / name).exists():
            present = hash_of(folder / name)
            latest = hash_of(original)
            if present == latest or installed.get(name) == latest:
                continue
            if present != installed.get(name):
                conflicts.append(name)
        contents[name] = original.read_bytes()
    if conflicts:
        raise QkovError(
            f"qkov would have to overwrite your {', '.join(conflicts)} in {folder}, so it changed "
            f"nothing. {MOVE_ASIDE}"
        )
    return contents


def _params(folder: Path, model: str | None) -> Contents:
    return {"params.yaml": merged_params(folder / "params.yaml", file_of("params.yaml"), model)}


def _samples(folder: Path, known_sections: Collection[str], unfinished: Unfinished) -> Contents:
    """Example input files, for sections that are new to params.yaml and have no folder yet."""
    contents: Contents = {}
    for section, sample in SAMPLES.items():
        is_new = section not in known_sections and not (folder / sample).exists()
        for name, data in _contents_of((sample,)).items():
            if is_new or (name in unfinished.names and not (folder / name).exists()):
                contents[name] = data
    return contents


def _starters(folder: Path) -> Contents:
    """A README and DVC's settings, unless the user has their own."""
    starters = _contents_of(DVC_SETTINGS) | {"README.md": README}
    return {name: data for name, data in starters.items() if not (folder / name).exists()}


def _without_retired_lines(folder: Path, lines: list[str], latest: list[str]) -> list[str]:
    """What those lines hid from git gets a line of its own, since it may be private."""
    hide_all, *exceptions = RETIRED_LINES
    if hide_all not in lines or exceptions[0] not in lines:  # alone, it is the user's own
        return lines
    hidden = []
    for path in sorted(folder.glob("data/*")):
        line = "/data/" + GIT_WILDCARD.sub(r"\\\g<0>", path.name)
        if line not in (*lines, *latest) and f"!{line}/" not in lines:
            hidden.append(line)
    kept = []
    for line in lines:
        if line == hide_all:
            kept += hidden
        elif line not in exceptions:
            kept.append(line)
    return kept


def _line_files(folder: Path, is_upgrade: bool = False) -> Contents:
    """.gitignore and its like: the user's lines, and then those of qkov's that they lack."""
    contents = {}
    for name, original in files_of(LINE_FILES).items():
        present = read_text(folder / name).splitlines() if (folder / name).exists() else []
        latest = read_text(original).splitlines()
        kept = _without_retired_lines(folder, present, latest) if is_upgrade else present
        missing = [line for line in latest if line not in present]
        if missing or kept != present:
            contents[name] = "".join(f"{line}\n" for line in kept + missing).encode()
    return contents


def _write(folder: Path, contents: Contents, unfinished: Unfinished) -> None:
    unfinished.add(contents)
    for name, data in contents.items():
        write_bytes(folder / name, data)


def _remove(file: Path) -> None:
    """With the folders that it leaves empty, which Python would still import."""
    file.unlink(missing_ok=True)
    for folder in filter(Path.exists, file.parents):
        if any(path.name != "__pycache__" for path in folder.iterdir()):
            break
        shutil.rmtree(folder)


def _remove_retired_code(folder: Path, installed: Hashes) -> None:
    """The files that this release no longer has, unless the user has edited them."""
    for name in installed.keys() - files_of(MANAGED).keys():
        file = folder / name
        if not file.exists() or hash_of(file) == installed[name]:
            _remove(file)


def _stage_outputs(pipeline: Path) -> set[tuple[str, str]]:
    """Each stage of a dvc.yaml, with each path that it writes to."""
    stages = read_yaml(pipeline)["stages"] if pipeline.exists() else {}
    return {(name, path) for name, entry in stages.items() for path in outputs_of(entry)}


def _outputs_so_far(folder: Path) -> set[tuple[str, str]]:
    """The workspace's, likewise. dvc.lock knows them if the user has moved dvc.yaml aside."""
    lock = folder / "dvc.lock"
    if (folder / "dvc.yaml").exists() or not lock.exists():
        return _stage_outputs(folder / "dvc.yaml")
    stages = read_yaml(lock).get("stages") or {}
    return {(name, out["path"]) for name, entry in stages.items() for out in entry.get("outs", [])}


def _check_new_outputs(folder: Path, known: set[tuple[str, str]]) -> None:
    """DVC deletes whatever lies where a stage is to write."""
    new = _stage_outputs(file_of("dvc.yaml")) - known
    if in_the_way := sorted(path for _, path in new if os.path.lexists(folder / path)):
        raise QkovError(
            f"The pipeline would overwrite your {', '.join(in_the_way)} in {folder}, so qkov "
            f"changed nothing. {MOVE_ASIDE}"
        )


def _model_to_set(folder: Path, model: str | None) -> str | None:
    """None if params.yaml is there and names it already."""
    if model is None or not (folder / "params.yaml").exists():
        return model
    section = read_yaml(folder / "params.yaml").get("model")
    if isinstance(section, dict) and section.get("name") == model:
        return None
    raise QkovError(f"{folder} has your params.yaml. Leave out --model, and set model.name there.")


def _check_can_create(folder: Path) -> None:
    if (folder / MANIFEST).exists():
        raise QkovError(f"{folder} is a workspace already. `qkov init --upgrade` refreshes it.")
    _check_new_outputs(folder, known=set())
    if not shutil.which("git"):
        raise QkovError("qkov init needs git, which is not on PATH. Install it.")


def _check_can_upgrade(folder: Path) -> None:
    if Unfinished(folder, "init").names:
        raise QkovError(f"`qkov init` was cut short in {folder}. Run it again, without --upgrade.")
    if not (folder / MANIFEST).exists():
        raise QkovError(f"{folder} is not a workspace: it has no {MANIFEST}. Leave out --upgrade.")
    is_running_from_a_workspace = (PACKAGE.parent / MANIFEST).exists()
    if is_running_from_a_workspace:
        raise QkovError(
            f"This qkov is the copy in the workspace {PACKAGE.parent}, so it has nothing newer to "
            "give. Install the new qkov in another environment, and run its `qkov init --upgrade`."
        )


def _git(folder: Path, *arguments: str, may_fail: bool = False) -> str:
    result = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True)
    if result.returncode and not may_fail:
        raise QkovError(
            f"git failed in {folder}: {result.stderr.strip()}\n"
            "Put that right, and run the same command again."
        )
    return result.stdout.strip()


def _commit(folder: Path, paths: list[str]) -> None:
    """These paths alone: the user's other files stay out of git, or stay staged."""
    _git(folder, "init", "--quiet")
    _git(folder, "add", "--force", "--", *paths)  # even if the user's .gitignore hides one
    if not _git(folder, "status", "--porcelain", "--", *paths):
        return  # an earlier run got this far
    name = _git(folder, "config", "user.name", may_fail=True)
    email = _git(folder, "config", "user.email", may_fail=True)
    author = () if name and email else STAND_IN_AUTHOR  # git refuses to commit without one
    _git(folder, *author, "commit", "--quiet", "-m", "Start a qkov workspace", "--", *paths)


def create(folder: Path, model: str | None) -> None:
    """Make `folder` a workspace, beside any files that it has, and commit what was added."""
    unfinished = Unfinished(folder, "init")
    if not unfinished.names:
        _check_can_create(folder)
    contents = {
        **_code(folder, installed={}),
        **_params(folder, _model_to_set(folder, model)),
        **_samples(folder, known_sections=(), unfinished=unfinished),
        **_starters(folder),
        **_line_files(folder),
    }
    _write(folder, contents, unfinished)
    write_manifest(folder)
    written = [name for name in sorted(unfinished.names) if (folder / name).exists()]
    _commit(folder, [*written, MANIFEST])
    unfinished.finish()


def upgrade(folder: Path) -> None:
    """Bring a workspace's code up to this release, and its parameters' keys."""
    _check_can_upgrade(folder)
    unfinished = Unfinished(folder, "upgrade")
    installed = read_manifest(folder)
    params_file = folder / "params.yaml"
    known_sections = read_yaml(params_file).keys() if params_file.exists() else ()
    contents = {
        **_code(folder, installed),
        **_params(folder, model=None),
        **_samples(folder, known_sections, unfinished),
        **_line_files(folder, is_upgrade=True),
    }
    if "dvc.yaml" in contents:
        _check_new_outputs(folder, _outputs_so_far(folder))
    _write(folder, contents, unfinished)
    _remove_retired_code(folder, installed)
    write_manifest(folder)  # last, so that an interrupted upgrade can be rerun
    unfinished.finish()
