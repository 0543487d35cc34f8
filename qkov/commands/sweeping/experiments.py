"""A sweep: its values, the experiment for each, and the scores that come back."""

import copy
import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from dvc.repo.experiments.refs import ExpRefInfo
from hydra.core.override_parser.types import Quote, QuotedString
from natsort import natsorted
from ruamel.yaml import YAML, YAMLError

from qkov import catalogue
from qkov.commands.comparing.graphs import GRAPH_TABLES, GraphChange, compare_graphs, read_graphs
from qkov.commands.comparing.heads import kinship
from qkov.commands.comparing.neurons import LAYERS
from qkov.commands.comparing.project import Project, open_project
from qkov.commands.comparing.snapshot import Snapshot
from qkov.commands.sweeping.launch import NAME_PREFIX, run_experiment
from qkov.commands.sweeping.sharing import check_remote, push_outputs
from qkov.inputs.text import read_text
from qkov.models.fetch.layout import WEIGHT_ENDINGS
from qkov.params.reading import PARAMS, did_you_mean, parse_section, read_yaml
from qkov.runtime.errors import QkovError
from qkov.store.run import records
from qkov.store.table import HEAD

MOST_VALUES = 1000
PATH_KEYS = ("model.name", "corpus.path", "patching.path", "relations.path")
NUMBER = re.compile(r"-?((0|[1-9][0-9]*)(\.[0-9]+)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
MISSING_VALUE = re.compile(r"\\*\?\?\?")  # Hydra's mark for one, or that mark escaped
NAME_LETTERS = 24  # of a value's end, which go into its experiment's name


class Outcome(NamedTuple):
    """One value's run. If that failed, it has only the problem."""

    value: str
    experiment: str = ""
    heads: pd.DataFrame | None = None
    losses: dict[str, float] | None = None  # on repeated random tokens
    problem: str = ""
    graphs: list[GraphChange] | None = None  # from the last value that ran, as A, to this one
    trusted: dict[str, float] | None = None  # the share of each MLP's neurons that tables describe
    weights: tuple[str, ...] = ()  # the digests of their files, in a sweep over models


def with_identical_weights(outcomes: list[Outcome]) -> list[list[str]]:
    """The groups of values that name one set of weights, as a hub's revisions sometimes do."""
    by_weights: dict[object, list[str]] = {}
    for run in outcomes:
        if run.weights:
            by_weights.setdefault(run.weights, []).append(run.value)
    return [values for values in by_weights.values() if len(values) > 1]


def as_numbers(values: list[str]) -> list[float] | None:
    """The values as numbers. None if any is text, such as " 9" or "007", or if two are equal."""
    if not all(map(NUMBER.fullmatch, values)):
        return None
    numbers = list(map(float, values))
    return numbers if len(set(numbers)) == len(numbers) else None


def _for_hydra(value: object) -> str:
    """A value as `dvc exp run -S` reads it. In its quotes, a backslash escapes only a quote."""
    if isinstance(value, list):
        return f"[{','.join(map(_for_hydra, value))}]"
    if isinstance(value, str):
        return QuotedString(value, Quote.double).with_quotes()
    return json.dumps(value)


def _in_order(values: list[str]) -> list[str]:
    """The distinct values in natural order, with step-9 before step-10."""
    distinct = list(dict.fromkeys(values))
    return sorted(distinct, key=float) if as_numbers(distinct) else natsorted(distinct)


def _outputs_needed(stages: dict[str, Any], targets: list[str]) -> set[str]:
    """The folders of these stages of dvc.yaml, and of all that they read."""
    folder_of = {name: str(stage["outs"][0]) for name, stage in stages.items()}
    needed = set()
    waiting = list(targets or stages)
    while waiting:
        name = waiting.pop()
        if name not in stages:
            raise QkovError(f"--stage: there is no stage {name}. {did_you_mean(name, stages)}")
        if name in needed:
            continue
        needed.add(name)
        for other, folder in folder_of.items():
            if any(Path(dep).is_relative_to(folder) for dep in stages[name]["deps"]):
                waiting.append(other)
    return {folder_of[name] for name in needed}


def graph_changes(previous: Snapshot | None, run: Snapshot) -> list[GraphChange]:
    if previous is None:
        return compare_graphs({}, read_graphs(run), correspond=False)
    correspond = kinship(previous, run).heads_correspond
    return compare_graphs(read_graphs(previous), read_graphs(run), correspond)


def _weight_digests(project: Project, run: Snapshot) -> tuple[str, ...]:
    files = project.listing(run.outputs["data/model"])
    return tuple(sorted(digest for name, digest in files.items() if name.endswith(WEIGHT_ENDINGS)))


def _input_paths(params: dict[str, Any]) -> list[str]:
    paths = []
    for key in PATH_KEYS:
        section, name = key.split(".")
        paths.append(str((params.get(section) or {}).get(name)))
    return paths


class Sweep:
    def __init__(self, key: str, values: list[str], stages: list[str], share: bool) -> None:
        with open_project() as project:
            self.root = project.root
            if share:
                check_remote(project.repo)
        self.share = share
        self.key = key
        self.section, _, _ = key.partition(".")
        self.values = _in_order(values)
        self.stages = stages
        self.params = read_yaml(self.root / PARAMS)
        self.folders = _outputs_needed(read_yaml(self.root / "dvc.yaml")["stages"], stages)
        self.last_finished = ""  # an experiment's name
        self._check()

    def _check(self) -> None:
        sections = catalogue.sections()
        if self.section not in sections or "." not in self.key:
            guess = did_you_mean(self.section, sections)
            raise QkovError(f"{self.key} is no parameter, as model.name is. {guess}")
        if "data/factor" not in self.folders:
            raise QkovError("--stage: fetch alone gives nothing to plot. Name a later stage.")
        if len(self.values) > MOST_VALUES:
            raise QkovError(
                f"There are {len(self.values):,} values, but the limit is {MOST_VALUES:,}."
            )
        if not str(self.root.resolve()).isascii():
            raise QkovError(
                f"DVC cannot run an experiment in a copy of {self.root}, because that path has "
                "letters outside ASCII. Move or clone the project to a path that has none."
            )
        if any("${" in text for text in [read_text(self.root / PARAMS), *self.values]):
            raise QkovError(
                f"DVC's experiments would expand the ${{...}} in {PARAMS}. Take it out."
            )
        for value in filter(MISSING_VALUE.fullmatch, self.values):
            raise QkovError(
                f"DVC's experiments take {value} for a missing value. Write it in {PARAMS}, and "
                "run `dvc repro`."
            )

    def _params_with(self, value: object) -> dict[str, Any]:
        """All the parameters, with this value for the key. An error if it does not suit the key."""
        params = copy.deepcopy(self.params)
        *parents, last = self.key.split(".")
        place = params
        for parent in parents:
            if not isinstance(place.get(parent), dict):
                place[parent] = {}
            place = place[parent]
        place[last] = value
        parse_section(params, self.section, catalogue.sections()[self.section])
        return params

    def _from_root(self, path: Path) -> str:
        """A path as params.yaml needs it, wherever the command was given."""
        root = self.root.resolve()
        path = path.resolve()
        return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()

    def _typed(self, text: str) -> object:
        """A number or a list if the parameter takes one, and otherwise text."""
        with suppress(QkovError, YAMLError):
            value = YAML(typ="safe").load(text)
            if isinstance(value, int | float | list):
                self._params_with(value)
                return value
        if self.key in PATH_KEYS and Path(text).exists():
            return self._from_root(Path(text))
        return text

    def _free_name(self, text: str, params: dict[str, Any]) -> str:
        """An experiment's name, equal for equal runs on one commit, so repeating a sweep adds none.

        The earlier one is removed, and its results stay in DVC's cache. `--force` would replace
        it too, but would also rerun every stage.
        """
        readable = re.sub(r"[^A-Za-z0-9]+", "-", text)[-NAME_LETTERS:].strip("-")
        with open_project() as project:
            git = project.repo.scm
            if git.no_commits:
                raise QkovError("an experiment starts from a commit. Run `git commit` first.")
            commit = git.get_rev()
            distinct = hashlib.sha256(repr((commit, params, self.stages)).encode()).hexdigest()[:6]
            name = f"{NAME_PREFIX}{readable}-{distinct}"
            earlier = str(ExpRefInfo(commit, name))
            if git.get_ref(earlier):
                git.remove_ref(earlier)
        return name

    def _was_made(self, table: str) -> bool:
        """Whether the sweep's stages made a table. An experiment has the workspace's too."""
        folder, _, _ = table.partition("/")
        return f"data/{folder}" in self.folders

    def _outcome(self, text: str, run: Snapshot, previous: Snapshot | None) -> Outcome:
        heads = pd.DataFrame(run.arch.heads(), columns=list(HEAD))
        for table, scores in catalogue.scores().items():
            if self._was_made(table):
                heads = heads.merge(run.table(table)[[*HEAD, *scores]], how="left")
        losses = {}
        if self._was_made("induction/losses"):
            only_row = run.table("induction/losses").iloc[0]
            losses = {str(column): loss for column, loss in only_row.items()}
        has_graphs = all(map(self._was_made, GRAPH_TABLES))
        graphs = graph_changes(previous, run) if has_graphs else None
        layers = records(run.table(LAYERS)) if self._was_made(LAYERS) else []
        trusted = {f"MLP{row.layer}": row.trusted for row in layers}
        return Outcome(text, run.name, heads, losses, graphs=graphs, trusted=trusted)

    def _run_one(self, text: str) -> Outcome:
        value = self._typed(text)
        params = self._params_with(value)
        experiment = self._free_name(text, params)
        setting = f"++{self.key}={_for_hydra(value)}"  # ++ adds or replaces
        inputs = _input_paths(params)
        run_experiment(self.root, experiment, setting, self.stages, inputs, pull=self.share)
        with open_project() as project:
            run = project.snapshot(experiment)
            if self.share:
                push_outputs(project, run, self.folders)
            previous = project.snapshot(self.last_finished) if self.last_finished else None
            outcome = self._outcome(text, run, previous)
            if self.section == "model":
                outcome = outcome._replace(weights=_weight_digests(project, run))
        self.last_finished = experiment
        return outcome

    def run(self) -> Iterator[Outcome]:
        for number, value in enumerate(self.values, start=1):
            print(f"Sweep, {number} of {len(self.values)}: {self.key}={value}", flush=True)
            try:
                yield self._run_one(value)
            except QkovError as error:
                yield Outcome(value, problem=str(error))
