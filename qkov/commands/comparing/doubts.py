"""Why a run's results may not belong to its parameters, in markdown that follows its name."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from dvc.exceptions import DvcException
from dvc.repo import Repo

from qkov.commands.comparing.lock import Lock
from qkov.freshness import differences, forced_rerun, stale_results, valid_sections
from qkov.report.markdown import listing, phrase
from qkov.store.record import RECORD, read_records

NO_LOCK = "has no dvc.lock, so nothing says which parameters made its results."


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


def about_workspace(repo: Repo, lock: Lock, files: Mapping[str, Path]) -> Iterator[str]:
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


def about_revision(lock: Lock, files: Mapping[str, Path]) -> Iterator[str]:
    if not lock.stages:
        yield NO_LOCK
    elif lock.behind:
        yield f"was saved part way through a run, before {listing(lock.behind)} reran."
    for stage, made_with in _against_lock(lock, files).items():
        yield _recorded_wrongly(stage, made_with, "Check it out, and run")
