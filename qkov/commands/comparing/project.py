"""Finding runs in a DVC project: its experiments, its git revisions and its workspace."""

import difflib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dvc.exceptions import DvcException, NotDvcRepoError
from dvc.repo import Repo
from dvc.repo.experiments.utils import exp_refs
from dvc.scm import NoSCM, RevError, SCMError, resolve_rev
from dvc_data.hashfile.hash import hash_file

from qkov.commands.comparing.lock import Lock
from qkov.commands.comparing.snapshot import METRICS, WORKSPACE, Snapshot, files_under, is_compared
from qkov.freshness import stale_parameters, stale_results
from qkov.params.reading import load_yaml
from qkov.report.markdown import listing
from qkov.report.tokens import visible
from qkov.runtime.errors import QkovError
from qkov.store.stored import reading

IN_GIT = ("params.yaml", "dvc.lock", METRICS)
NO_GIT = (
    "Runs are kept by git, and this project is not a git repository that DVC uses. Run `git init`, "
    "`dvc config --local core.no_scm false`, `git add -A` and `git commit`, then "
    "`dvc exp run`."
)


@contextmanager
def open_project(fetch: bool = False) -> Iterator["Project"]:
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
    with repo:
        yield Project(repo, fetch)


def _parse(run: str, path: str, text: bytes | None) -> dict[str, Any]:
    """Empty for a file that the run does not have."""
    if text is None:
        return {}
    try:
        name = f"{visible(run, False)}: {path}"
        document = (
            json.loads(text) if path == METRICS else load_yaml(text.decode("utf-8-sig"), name)
        )
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise QkovError(
            f"{visible(run, False)}: {path} is not a readable mapping. Check its indentation and "
            "quotes, and look for a merge conflict."
        )
    return document


class Project:
    def __init__(self, repo: Any, fetch: bool = False) -> None:
        self.fetch = fetch and bool(repo.config["core"].get("remote"))
        self.repo, self.root = repo, Path(repo.root_dir)
        self._digests: dict[Path, str] = {}

    def snapshot(self, name: str) -> Snapshot:
        texts = self._on_disk() if name == WORKSPACE else self._in_git(self._resolve(name))
        written, locked, metrics = (_parse(name, path, texts.get(path)) for path in IN_GIT)
        lock = Lock(locked)
        files = files_under(self.root / "data") if name == WORKSPACE else self._in_cache(lock)
        warnings = []
        if not lock.stages:
            warnings.append("has no dvc.lock, so nothing says which parameters made its results.")
        elif name == WORKSPACE:
            warnings += self._status()
        elif behind := lock.behind:
            warnings.append(f"was saved part way through a run, before {listing(behind)} reran.")
        stale = stale_parameters(lock.params, files.get)
        if name == WORKSPACE:
            stale += [
                x for x, is_cached in stale_results(self.root) if is_cached and x not in stale
            ]
        for one in stale:
            repair = "Run" if name == WORKSPACE else "Check it out, and run"
            warnings.append(
                f"has results of {one.stage} that DVC recorded wrongly: they were made with "
                f"{visible(one.what, False)}. {repair} {one.repair}."
            )
        params = written | lock.params
        return Snapshot(name, params, metrics, files, self._digest, written, warnings)

    def _resolve(self, name: str) -> str:
        scm = self.repo.scm
        if not name:
            raise QkovError("A run's name is empty. `dvc exp list -A` lists the experiments.")
        try:
            return str(scm.resolve_commit(resolve_rev(scm, name)).hexsha)
        except (RevError, ValueError, AttributeError):  # the last for a tree or a blob
            experiments = list(exp_refs(scm))
        if twins := [str(one) for one in experiments if one.name == name]:
            raise QkovError(f"Several experiments have that name. Give one of {', '.join(twins)}.")
        refs = [
            ref for kind in ("heads", "tags", "remotes") for ref in scm.iter_refs(f"refs/{kind}")
        ]
        known = [WORKSPACE, "HEAD", *(one.name for one in experiments)]
        known += [ref.split("/", 2)[2] for ref in refs]
        close = difflib.get_close_matches(name, known, n=1)
        close = close or [one for one in known if one.endswith(f"/{name}")]
        guess = f"Did you mean {close[0]}? " if close and close[0] != name else ""
        raise QkovError(
            f'There is no finished experiment or git revision "{visible(name, False)}". {guess}'
            "`dvc exp list -A` lists the experiments, and `git fetch` brings missing commits."
        )

    def _on_disk(self) -> dict[str, bytes]:
        paths = {name: self.root / name for name in IN_GIT}
        return {name: path.read_bytes() for name, path in paths.items() if path.is_file()}

    def _in_git(self, commit: str) -> dict[str, bytes]:
        tree = self.repo.scm.get_fs(commit)
        inside = self.root.resolve().relative_to(Path(self.repo.scm.root_dir).resolve())
        paths = {name: f"/{(inside / name).as_posix()}" for name in IN_GIT}
        return {name: tree.cat_file(path) for name, path in paths.items() if tree.isfile(path)}

    def _cached(self, oid: str, is_needed: bool) -> Path:
        """Its place in DVC's cache, to which it is brought from the remote if that was asked."""
        cache = self.repo.cache.local
        if self.fetch and is_needed and not cache.exists(oid):
            try:
                remote = self.repo.cloud.get_remote_odb()
                if remote.exists(oid):
                    cache.add(remote.oid_to_path(oid), remote.fs, oid)
            except Exception as error:  # each kind of remote has errors of its own
                raise QkovError(
                    f"DVC's remote cannot be read: {error}. Check .dvc/config."
                ) from None
        return Path(cache.oid_to_path(oid))

    def _in_cache(self, lock: Lock) -> dict[str, Path]:
        """Files in DVC's cache, which can be read a row group at a time."""
        files = {}
        for folder, oid in lock.outputs.items():
            is_data = oid.endswith(".dir") and folder.startswith("data/")
            if is_data and (index := self._cached(oid, True)).is_file():
                with reading(index):
                    hashes = {x["relpath"]: x["md5"] for x in json.loads(index.read_bytes())}
                for file, md5 in hashes.items():
                    name = f"{folder}/{file}".removeprefix("data/")
                    if (path := self._cached(md5, is_compared(name))).is_file():
                        files[name], self._digests[path] = path, md5
        return files

    def _digest(self, path: Path) -> str:
        """DVC's hash. It remembers those of workspace files that have not been touched since."""
        if path not in self._digests:
            _, found = hash_file(str(path), self.repo.fs, "md5", state=self.repo.state)
            self._digests[path] = str(found.value)
        return self._digests[path]

    def _status(self) -> list[str]:
        """How the workspace has left dvc.lock behind, apart from its parameters."""
        try:
            status = self.repo.status()
        except DvcException:
            return ["may be out of date: DVC is busy or cannot check it. Run `dvc status`."]
        parts = [
            (s, part) for s, found in status.items() for part in found if isinstance(part, dict)
        ]
        stale = [s for s, part in parts if set(part.get("changed deps", {})) - {"params.yaml"}]
        replaced = [
            stage
            for stage, part in parts
            for path, state in part.get("changed outs", {}).items()
            if state == "modified" and Path(path).suffix != ".md"
        ]
        warnings = []
        if stale:
            warnings.append(
                f"has old results: the code or inputs of {listing(stale)} have changed since. "
                "Run `dvc repro`."
            )
        if replaced:
            warnings.append(
                f"holds outputs of {listing(dict.fromkeys(replaced))} that dvc.lock does not "
                "record, so other parameters may have made them. Run `dvc checkout` or `dvc repro`."
            )
        return warnings
