"""Finding runs in a DVC project: its experiments, its git revisions and its workspace."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from dvc.exceptions import DvcException, NotDvcRepoError
from dvc.repo import Repo
from dvc.scm import NoSCM, SCMError

from qkov.commands.comparing import doubts
from qkov.commands.comparing.cache import DvcCache
from qkov.commands.comparing.lock import Lock, is_within
from qkov.commands.comparing.revisions import commit_of
from qkov.commands.comparing.snapshot import METRICS, WEIGHTS, WORKSPACE, Snapshot, files_under
from qkov.params.reading import load_yaml
from qkov.report.tokens import visible
from qkov.runtime.errors import QkovError

IN_GIT = ("params.yaml", "dvc.lock", METRICS)
NO_GIT = (
    "Runs are kept by git, and this project is not a git repository that DVC uses. Run `git init`, "
    "`dvc config --local core.no_scm false`, `git add -A` and `git commit`, then "
    "`dvc exp run`."
)


def _open_repo() -> Repo:
    try:
        repo = Repo()
        if isinstance(repo.scm, NoSCM):
            raise QkovError(NO_GIT)
    except NotDvcRepoError:
        raise QkovError(
            "There is no qkov project here. Go to one, or run `qkov init DIR`."
        ) from None
    except SCMError:
        raise QkovError(NO_GIT) from None
    except DvcException as error:
        raise QkovError(f"DVC cannot open this project: {error}. Check .dvc/config.") from None
    return repo


@contextmanager
def open_project(fetch: bool = False) -> Iterator["Project"]:
    repo = _open_repo()
    with repo:
        yield Project(repo, fetch)


def _parse(run: str, texts: dict[str, bytes], path: str) -> dict[str, Any]:
    """One of a run's files as a mapping, which is empty if the run does not have it."""
    if path not in texts:
        return {}
    where = f"{visible(run, spaces=False)}: {path}"
    try:
        text = texts[path].decode("utf-8-sig")
        document = json.loads(text) if path == METRICS else load_yaml(text, where)
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise QkovError(
            f"{where} is not a readable mapping. Check its indentation and quotes, and look for "
            "a merge conflict."
        )
    return document


def _without(files: dict[str, Path], outputs: set[str]) -> dict[str, Path]:
    return {name: file for name, file in files.items() if not is_within(f"data/{name}", outputs)}


class Project:
    def __init__(self, repo: Repo, fetch: bool = False) -> None:
        self.repo = repo
        self.root = Path(repo.root_dir)
        self.cache = DvcCache(repo, fetch)

    def snapshot(self, name: str) -> Snapshot:
        texts = self._on_disk() if name == WORKSPACE else self._in_git(name)
        written_params = _parse(name, texts, "params.yaml")
        lock = Lock(_parse(name, texts, "dvc.lock"))
        metrics = _parse(name, texts, METRICS)
        digests = self.cache.output_digests(lock)
        inherited = lock.inherited({f"data/{file}": md5 for file, md5 in digests.items()})
        fetch_weights = None
        if name == WORKSPACE:
            files = files_under(self.root / "data")
            warnings = doubts.about_workspace(self.repo, lock, files)
        else:
            files = self.cache.files(digests)
            warnings = doubts.about_revision(lock, files)
            if WEIGHTS in digests:
                fetch_weights = partial(self.cache.get, digests[WEIGHTS])
        return Snapshot(
            name,
            params=written_params | lock.params,
            metrics={} if METRICS in inherited else metrics,
            files=_without(files, inherited),
            digest=self.cache.digest,
            outputs=lock.outputs,
            pending=written_params,
            warnings=list(warnings),
            fetch_weights=fetch_weights,
        )

    def _on_disk(self) -> dict[str, bytes]:
        paths = {name: self.root / name for name in IN_GIT}
        return {name: path.read_bytes() for name, path in paths.items() if path.is_file()}

    def _in_git(self, revision: str) -> dict[str, bytes]:
        git = self.repo.scm
        tree = git.get_fs(commit_of(git, revision))
        subfolder = self.root.resolve().relative_to(Path(git.root_dir).resolve())
        paths = {name: f"/{(subfolder / name).as_posix()}" for name in IN_GIT}
        return {name: tree.cat_file(path) for name, path in paths.items() if tree.isfile(path)}
