"""Why a run's results may not belong to its parameters. Each warning follows the run's name."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from dvc.exceptions import DvcException
from dvc.repo import Repo

from qkov.commands.comparing.lock import Lock
from qkov.freshness import stale_parameters, stale_results
from qkov.report.markdown import listing
from qkov.report.tokens import visible

NO_LOCK = "has no dvc.lock, so nothing says which parameters made its results."


def _changes(status: Mapping[str, list[object]], kind: str) -> Iterator[tuple[str, str, str]]:
    """The stage, the path and its state, for each change of this kind in `dvc status`."""
    for stage, findings in status.items():
        for finding in findings:
            if isinstance(finding, dict):
                for path, state in finding.get(kind, {}).items():
                    yield stage, path, state


def _left_lock_behind(repo: Repo) -> Iterator[str]:
    """How the workspace differs from dvc.lock, apart from its parameters."""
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
    replaced = [
        stage
        for stage, path, state in _changes(status, "changed outs")
        if state == "modified" and Path(path).suffix != ".md"
    ]
    if replaced:
        yield (
            f"holds outputs of {listing(dict.fromkeys(replaced))} that dvc.lock does not "
            "record, so other parameters may have made them. Run `dvc checkout` or `dvc repro`."
        )


def _recorded_wrongly(stage: str, made_with: str, advice: str) -> str:
    return (
        f"has results of {stage} that DVC recorded wrongly: they were made with "
        f"{visible(made_with, spaces=False)}. {advice}."
    )


def about_workspace(repo: Repo, lock: Lock, files: Mapping[str, Path]) -> Iterator[str]:
    if lock.stages:
        yield from _left_lock_behind(repo)
    else:
        yield NO_LOCK
    wrong = stale_parameters(lock.params, files.get)
    for result, is_cached in stale_results(Path(repo.root_dir)):
        if is_cached and result not in wrong:
            wrong.append(result)
    for result in wrong:
        yield _recorded_wrongly(result.stage, result.what, f"Run {result.repair}")


def about_revision(lock: Lock, files: Mapping[str, Path]) -> Iterator[str]:
    if not lock.stages:
        yield NO_LOCK
    elif lock.behind:
        yield f"was saved part way through a run, before {listing(lock.behind)} reran."
    for result in stale_parameters(lock.params, files.get):
        yield _recorded_wrongly(result.stage, result.what, f"Check it out, and run {result.repair}")
