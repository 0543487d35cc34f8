"""Running a sweep's experiments, each in a temporary copy of the workspace."""

import copy
import hashlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from natsort import natsorted
from ruamel.yaml import YAML, YAMLError

from qkov import catalogue
from qkov.commands.comparing.project import open_project
from qkov.inputs.text import read_text
from qkov.params.reading import PARAMS, did_you_mean, parse_section, read_yaml
from qkov.runtime.errors import QkovError
from qkov.store.table import HEAD

MOST_VALUES = 1000
PATH_KEYS = (("model", "name"), ("corpus", "path"), ("patching", "path"), ("relations", "path"))


class Outcome(NamedTuple):
    value: str
    experiment: str = ""
    heads: pd.DataFrame | None = None
    losses: dict[str, float] | None = None  # on repeated random tokens
    problem: str = ""


def as_numbers(values: list[str]) -> list[float] | None:
    try:
        return list(map(float, values))
    except ValueError:
        return None


def _outputs_needed(stages: dict[str, Any], targets: list[str]) -> set[str]:
    """The folders of these stages, and of all that they read."""
    folder_of = {name: stage["outs"][0] for name, stage in stages.items()}
    needed, waiting = set(), list(targets or stages)
    while waiting:
        if (name := waiting.pop()) not in stages:
            raise QkovError(f"--stage: there is no stage {name}. {did_you_mean(name, stages)}")
        if name not in needed:
            needed.add(name)
            read = {"/".join(dep.split("/")[:2]) for dep in stages[name]["deps"]}
            waiting += [other for other, folder in folder_of.items() if str(folder) in read]
    return {str(folder_of[name]) for name in needed}


class Sweep:
    def __init__(self, key: str, values: list[str], stages: list[str]) -> None:
        with open_project() as project:
            self.root = project.root
        self.key, self.stages, self.params = key, stages, read_yaml(self.root / PARAMS)
        self.folders = _outputs_needed(read_yaml(self.root / "dvc.yaml")["stages"], stages)
        self.values = list(dict.fromkeys(values))
        self.values = (
            sorted(self.values, key=float) if as_numbers(values) else natsorted(self.values)
        )
        self.section, sections = key.partition(".")[0], catalogue.sections()
        if self.section not in sections or "." not in key:
            raise QkovError(
                f"{key} is no parameter, as model.name is. {did_you_mean(self.section, sections)}"
            )
        if len(self.values) > MOST_VALUES:
            raise QkovError(
                f"There are {len(self.values):,} values, but the limit is {MOST_VALUES:,}."
            )
        if not str(self.root.resolve()).isascii():
            raise QkovError(
                f"DVC cannot run an experiment in a copy of {self.root}, because that path has "
                "letters outside ASCII. Move or clone the project to a path that has none."
            )
        if "${" in read_text(self.root / PARAMS) + "".join(values):
            raise QkovError(
                f"DVC's experiments would expand the ${{...}} in {PARAMS}. Take it out."
            )

    def _with(self, value: Any) -> dict[str, Any]:
        document = place = copy.deepcopy(self.params)
        *parents, last = self.key.split(".")
        for parent in parents:
            if not isinstance(place.get(parent), dict):
                place[parent] = {}
            place = place[parent]
        place[last] = value
        parse_section(document, self.section, catalogue.sections()[self.section])
        return document

    def _typed(self, text: str) -> Any:
        """A number or a list if the parameter takes one, and otherwise the text itself."""
        with suppress(QkovError, YAMLError):
            if isinstance(value := YAML(typ="safe").load(text), int | float | list):
                self._with(value)
                return value
        if tuple(self.key.split(".")) in PATH_KEYS and (path := Path(text).resolve()).exists():
            inside = path.is_relative_to(root := self.root.resolve())
            return (path.relative_to(root) if inside else path).as_posix()
        return text

    def _not_in_git(self, params: dict[str, Any]) -> list[str]:
        """The inputs that DVC's temporary copy would leave out without a word."""
        paths = [str((params.get(section) or {}).get(key)) for section, key in PATH_KEYS]
        here = [x for x in paths if (self.root / x).exists() and not x.startswith(("/", ".."))]
        found = self._listed("--others", "--directory", "--", "qkov", "stages", *here)
        inputs = [Path(name) for name in found if "__pycache__" not in name]
        # DVC makes a folder's parents, but not a file's.
        orphans = [
            x for x in inputs if (self.root / x).is_file() and not self._listed("--", x.parent)
        ]
        return sorted({(x.parent if x in orphans else x).as_posix() for x in inputs})

    def _listed(self, *arguments: str | Path) -> list[str]:
        command = ["git", "--literal-pathspecs", "ls-files", "-z", *arguments]
        done = subprocess.run(command, cwd=self.root, capture_output=True, encoding="utf-8")
        return done.stdout.split("\0")[:-1]

    def _run_one(self, text: str) -> Outcome:
        value = self._typed(text)
        params = self._with(value)
        digest = hashlib.sha256(repr((params, self.stages)).encode()).hexdigest()[:6]
        name = f"sweep-{re.sub(r'[^A-Za-z0-9]+', '-', text)[-24:].strip('-')}-{digest}"
        command = [sys.executable, "-m", "dvc", "exp", "run", "--temp", "--force", "--name", name]
        command += ["--set-param", f"++{self.key}={json.dumps(value, ensure_ascii=False)}"]
        command += [f"--copy-paths={path}" for path in self._not_in_git(params)]
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
        done = subprocess.run(
            [*command, *self.stages],
            cwd=self.root,
            env=os.environ | {"PATH": path},
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        )
        if done.returncode:
            lines = [line for line in done.stderr.splitlines() if line.strip() and "%|" not in line]
            raise QkovError(" ".join(lines[-3:]))
        with open_project() as project:
            run = project.snapshot(name)
        made = {
            x: columns
            for x, columns in catalogue.scores().items()
            if f"data/{x.split('/')[0]}" in self.folders
        }
        heads = pd.DataFrame(run.arch.heads(), columns=list(HEAD))
        for table, columns in made.items():
            heads = heads.merge(run.table(table)[[*HEAD, *columns]], how="left")
        losses = run.table("induction/losses").iloc[0] if "induction/heads" in made else pd.Series()
        return Outcome(text, name, heads, {str(key): x for key, x in losses.items()})

    def run(self) -> Iterator[Outcome]:
        for n, value in enumerate(self.values, start=1):
            print(f"Sweep, {n} of {len(self.values)}: {self.key}={value}", flush=True)
            try:
                yield self._run_one(value)
            except QkovError as error:
                yield Outcome(value, problem=str(error))
