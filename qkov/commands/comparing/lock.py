"""What dvc.lock records about a run, and why its results may not belong to its parameters."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from dvc.exceptions import DvcException
from dvc.repo import Repo

from qkov.freshness import differences, forced_rerun, stale_results, valid_sections
from qkov.report.markdown import listing, phrase
from qkov.store.record import RECORD, read_records

NO_LOCK = "has no dvc.lock, so nothing says which parameters made its results."


class Lock:
    def __init__(self, document: dict[str, Any]) -> None:
        self.stages: dict[str, dict[str, Any]] = document.get("stages") or {}

    def params_of(self, stage: str) -> dict[str, Any]:
        return dict(self.stages.get(stage, {}).get("params", {}).get("params.yaml", {}))

    @property
    def params(self) -> dict[str, Any]:
        """The sections of params.yaml, as each stage saw its own."""
        # The report records them all, and is the last to run. The stages themselves know better,
        # so the shorter records overwrite the longer.
        recorded: dict[str, Any] = {}
        for of_stage in sorted(map(self.params_of, self.stages), key=len, reverse=True):
            recorded |= of_stage
        return {key: section for key, section in recorded.items() if "." not in key}

    @property
    def outputs(self) -> dict[str, str]:
        """Hashes by path."""
        hashes: dict[str, str] = {}
        for stage in self.stages.values():
            hashes |= {out["path"]: out["md5"] for out in stage.get("outs", []) if "md5" in out}
        return hashes

    @property
    def behind(self) -> list[str]:
        """Stages that read an earlier version of another's output, as after a failed run."""
        return self._readers_of_other(self.outputs)

    def _readers_of_other(self, hashes: Mapping[str, str]) -> list[str]:
        """The stages that read one of these paths when it had another hash."""

        def is_old(dep: dict[str, str]) -> bool:
            return dep["path"] in hashes and hashes[dep["path"]] != dep.get("md5")

        return [
            name for name, stage in self.stages.items() if any(map(is_old, stage.get("deps", [])))
        ]

    def _paths(self, stage: str, kind: str) -> list[str]:
        return [entry["path"] for entry in self.stages[stage].get(kind, [])]

    def inherited(self, file_hashes: Mapping[str, str]) -> set[str]:
        """The outputs of stages that are behind, and all that was made from them.

        A run of a few stages keeps the others' records from before, perhaps of another model.
        `file_hashes` are by path, for the stages that read single files of an output.
        """
        hashes = {**self.outputs, **file_hashes}
        hashes.pop("data/model", None)  # until `factor` has read it, the rest still fit together
        waiting = self._readers_of_other(hashes)
        outputs: set[str] = set()
        while waiting:
            new = set(self._paths(waiting.pop(), "outs")) - outputs
            outputs |= new
            for stage in self.stages:
                if any(is_within(dep, new) for dep in self._paths(stage, "deps")):
                    waiting.append(stage)
        return outputs


def is_within(path: str, outputs: Collection[str]) -> bool:
    return any(f"{path}/".startswith(f"{output}/") for output in outputs)


# The doubts, in markdown that follows the run's name


def _changes(status: Mapping[str, list[object]], kind: str) -> Iterator[tuple[str, str, str]]:
    """The stage, the path and its state, for each change of this kind in `dvc status`."""
    for stage, findings in status.items():
        for finding in findings:
            if isinstance(finding, dict):
                for path, state in finding.get(kind, {}).items():
                    yield stage, path, state


def _against_lock(lock: Lock, files: Mapping[str, Path]) -> dict[str, str]:
    """For each stage whose record has other parameters than dvc.lock, what it was made with."""
    made_with = {}
    for record in read_records(file for name, file in files.items() if Path(name).name == RECORD):
        locked = lock.params_of(record.stage)
        of_params = record.model_copy(update={"files": {}, "inputs": {}})
        if what := next(differences(of_params, valid_sections(locked), Path()), None):
            made_with[record.stage] = what
    return made_with


def _recorded_wrongly(stage: str, made_with: str, advice: str) -> str:
    return (
        f"has results of {stage} that DVC recorded wrongly: they were made with "
        f"{phrase(made_with)}. {advice} `{forced_rerun(stage)}`."
    )


def workspace_doubts(repo: Repo, lock: Lock, files: Mapping[str, Path]) -> Iterator[str]:
    if not lock.stages:
        yield NO_LOCK
        return
    try:
        status = repo.status()
    except DvcException:
        yield "may be out of date: DVC is busy or cannot check it. Run `dvc status`."
        return
    stale = [stage for stage, path, _ in _changes(status, "changed deps") if path != "params.yaml"]
    if stale:
        yield (
            f"has old results: the code or inputs of {listing(dict.fromkeys(stale))} have changed "
            "since. Run `dvc repro`."
        )

    wrong = _against_lock(lock, files)
    replaced = [
        stage
        for stage, path, state in _changes(status, "changed outs")
        if stage in wrong or (state == "modified" and Path(path).suffix != ".md")
    ]
    if replaced:
        yield (
            f"holds outputs of {listing(dict.fromkeys(replaced))} that dvc.lock does not "
            "record, so other parameters may have made them. Run `dvc checkout` or `dvc repro`."
        )

    for result, is_cached in stale_results(Path(repo.root_dir)):
        if is_cached:
            wrong[result.stage] = result.what
    for stage, made_with in wrong.items():
        if stage not in replaced:
            yield _recorded_wrongly(stage, made_with, "Run")


def revision_doubts(lock: Lock, files: Mapping[str, Path]) -> Iterator[str]:
    if not lock.stages:
        yield NO_LOCK
    elif lock.behind:
        yield f"was saved part way through a run, before {listing(lock.behind)} reran."
    for stage, made_with in _against_lock(lock, files).items():
        yield _recorded_wrongly(stage, made_with, "Check it out, and run")
