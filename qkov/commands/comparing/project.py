"""Finding runs in a DVC project: its experiments, its git revisions and its workspace.

A name leads to a commit, and its dvc.lock to the hashes of its outputs. Those stay in DVC's cache,
where they can be read a row group at a time.
"""

import difflib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from dvc.exceptions import DvcException, NotDvcRepoError
from dvc.repo import Repo
from dvc.repo.experiments.utils import exp_refs
from dvc.scm import Git, NoSCM, RevError, SCMError, resolve_rev
from dvc_data.hashfile.hash import hash_file

from qkov.commands.comparing.lock import Lock, is_within, revision_doubts, workspace_doubts
from qkov.commands.comparing.snapshot import (
    ARCHITECTURE,
    METRICS,
    WEIGHTS,
    WORKSPACE,
    Snapshot,
    files_under,
)
from qkov.params.reading import load_yaml
from qkov.report.tokens import visible
from qkov.runtime.errors import QkovError
from qkov.store.record import RECORD
from qkov.store.stored import reading

GIT_REFS = ("refs/heads/", "refs/tags/", "refs/remotes/")
FACTORS_RECORD = "factor/factors.json"
IN_GIT = ("params.yaml", "dvc.lock", METRICS)
NO_GIT = (
    "Runs are kept by git, and this project is not a git repository that DVC uses. Run `git init`, "
    "`dvc config --local core.no_scm false`, `git add -A` and `git commit`, then "
    "`dvc exp run`."
)


def _suggestion(git: Git, name: str) -> str:
    """A name that is spelt much the same or, failing that, a remote's branch of this name."""
    known = [WORKSPACE, "HEAD"]
    known += [experiment.name for experiment in exp_refs(git)]
    for prefix in GIT_REFS:
        known += [ref.removeprefix(prefix) for ref in git.iter_refs(prefix.rstrip("/"))]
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


def _commit_of(git: Git, name: str) -> str:
    if not name:
        raise QkovError("A run's name is empty. `dvc exp list -A` lists the experiments.")
    try:
        return str(git.resolve_commit(resolve_rev(git, name)).hexsha)
    except (RevError, ValueError, AttributeError):  # the last for a tree or a blob
        raise QkovError(_why_unresolved(git, name)) from None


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
    with _open_repo() as repo:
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


def _is_always_compared(name: str) -> bool:
    """Whether every comparison reads this output. Few need the weights, which are large."""
    return name.endswith((".parquet", f"/{RECORD}")) or name in (ARCHITECTURE, FACTORS_RECORD)


def _without(files: dict[str, Path], outputs: set[str]) -> dict[str, Path]:
    return {name: file for name, file in files.items() if not is_within(f"data/{name}", outputs)}


class Project:
    """With `fetch`, what a comparison needs and DVC's cache lacks comes from the remote."""

    def __init__(self, repo: Repo, fetch: bool) -> None:
        self.repo = repo
        self.root = Path(repo.root_dir)
        self._may_fetch = fetch and bool(repo.config["core"].get("remote"))
        self._digests: dict[Path, str] = {}

    def snapshot(self, name: str) -> Snapshot:
        texts = self._on_disk() if name == WORKSPACE else self._in_git(name)
        written_params = _parse(name, texts, "params.yaml")
        lock = Lock(_parse(name, texts, "dvc.lock"))
        metrics = _parse(name, texts, METRICS)
        digests = self._output_digests(lock)
        inherited = lock.inherited({f"data/{file}": md5 for file, md5 in digests.items()})
        fetch_weights = None
        if name == WORKSPACE:
            files = files_under(self.root / "data")
            warnings = workspace_doubts(self.repo, lock, files)
        else:
            files = self._cached_files(digests)
            warnings = revision_doubts(lock, files)
            if WEIGHTS in digests:
                fetch_weights = partial(self._cached, digests[WEIGHTS])
        return Snapshot(
            name,
            params=written_params | lock.params,
            metrics={} if METRICS in inherited else metrics,
            files=_without(files, inherited),
            digest=self._digest,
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
        tree = git.get_fs(_commit_of(git, revision))
        subfolder = self.root.resolve().relative_to(Path(git.root_dir).resolve())
        paths = {name: f"/{(subfolder / name).as_posix()}" for name in IN_GIT}
        return {name: tree.cat_file(path) for name, path in paths.items() if tree.isfile(path)}

    def _cached(self, digest: str, is_needed: bool = True) -> Path | None:
        """A file of DVC's cache. One that is needed is first fetched, if that is allowed."""
        cache = self.repo.cache.local
        if is_needed and self._may_fetch and not cache.exists(digest):
            try:
                remote = self.repo.cloud.get_remote_odb()
                if remote.exists(digest):
                    cache.add(remote.oid_to_path(digest), remote.fs, digest)
            except Exception as error:  # each kind of remote has errors of its own
                raise QkovError(
                    f"DVC's remote cannot be read: {error}. Check .dvc/config."
                ) from None
        path = Path(cache.oid_to_path(digest))
        self._digests[path] = digest
        return path if path.is_file() else None

    def listing(self, folder_digest: str) -> dict[str, str]:
        """The hash of each file in an output folder. Empty if DVC's list of them is missing."""
        listing = self._cached(folder_digest)
        if listing is None:
            return {}
        with reading(listing):
            return {file["relpath"]: file["md5"] for file in json.loads(listing.read_bytes())}

    def _output_digests(self, lock: Lock) -> dict[str, str]:
        """The hash of each of a run's outputs, by its path under data/."""
        digests = {}
        for path, folder_digest in lock.outputs.items():
            if path.startswith("data/") and folder_digest.endswith(".dir"):
                folder = path.removeprefix("data/")
                for file, digest in self.listing(folder_digest).items():
                    digests[f"{folder}/{file}"] = digest
        return digests

    def _cached_files(self, digests: dict[str, str]) -> dict[str, Path]:
        """The outputs that are at hand, once the ones that are always compared are fetched."""
        files = {}
        for name, digest in digests.items():
            if path := self._cached(digest, is_needed=_is_always_compared(name)):
                files[name] = path
        return files

    def _digest(self, path: Path) -> str:
        """DVC's hash. It remembers those of workspace files that have not been touched since."""
        if path not in self._digests:
            _, hashed = hash_file(str(path), self.repo.fs, "md5", state=self.repo.state)
            self._digests[path] = str(hashed.value)
        return self._digests[path]
