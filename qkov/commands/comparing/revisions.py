"""From the name of an experiment or a git revision to its commit."""

import difflib

from dvc.repo.experiments.utils import exp_refs
from dvc.scm import Git, RevError, resolve_rev

from qkov.commands.comparing.snapshot import WORKSPACE
from qkov.report.tokens import visible
from qkov.runtime.errors import QkovError

GIT_REFS = ("refs/heads/", "refs/tags/", "refs/remotes/")


def _known_names(git: Git) -> list[str]:
    names = [WORKSPACE, "HEAD"]
    names += [experiment.name for experiment in exp_refs(git)]
    for prefix in GIT_REFS:
        names += [ref.removeprefix(prefix) for ref in git.iter_refs(prefix.rstrip("/"))]
    return names


def _suggestion(git: Git, name: str) -> str:
    """A name that is spelt much the same or, failing that, a remote's branch of this name."""
    known = _known_names(git)
    candidates = difflib.get_close_matches(name, known, n=1)
    candidates += [other for other in known if other.endswith(f"/{name}")]
    if not candidates or candidates[0] == name:
        return ""
    return f"Did you mean {candidates[0]}? "


def _why_unresolved(git: Git, name: str) -> str:
    if git.no_commits:
        return "git has no commit yet. Run `dvc repro`, `git add -A` and `git commit` first."
    namesakes = [str(experiment) for experiment in exp_refs(git) if experiment.name == name]
    if namesakes:
        return f"Several experiments have that name. Give one of {', '.join(namesakes)}."
    return (
        f'There is no finished experiment or git revision "{visible(name, spaces=False)}". '
        f"{_suggestion(git, name)}"
        "`dvc exp list -A` lists the experiments, and `git fetch` brings missing commits."
    )


def commit_of(git: Git, name: str) -> str:
    if not name:
        raise QkovError("A run's name is empty. `dvc exp list -A` lists the experiments.")
    try:
        return str(git.resolve_commit(resolve_rev(git, name)).hexsha)
    except (RevError, ValueError, AttributeError):  # the last for a tree or a blob
        raise QkovError(_why_unresolved(git, name)) from None
