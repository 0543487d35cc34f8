"""A model's factors in the user's cache, made by the code that the stages use."""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from filelock import BaseFileLock, FileLock
from platformdirs import user_cache_path

from qkov.analyses.factor.params import FactorParams
from qkov.circuits.architecture import FACTORS
from qkov.circuits.factors import Factors
from qkov.commands.workspace.template import PACKAGE, files_of
from qkov.notebook.opened import NEED_THEIR_FOLDER
from qkov.params.reading import parse
from qkov.store.digest import digest_of, sizes_and_times, unchanged

CODE = ("circuits", "store", "models", "analyses/factor")  # what makes the factors
SCRATCH = ".qkov-unfinished"  # the ending of the folder in which a model is built


def _local(name: str) -> Path | None:
    """The model's folder. Those that ship are found from anywhere."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return folder.resolve()
    shipped = files_of(("models/tiny-*/config.json",)).get(f"{name}/config.json")
    return shipped.parent if shipped else None


def _build(name: str, revision: str, params: FactorParams, project: Path) -> None:
    from qkov.analyses.factor.store import store_factors
    from qkov.models.fetch.files import fetch

    fetch(name, revision, project / "data/model")
    store_factors(project / "data/model", project / FACTORS, params)


def _short_hash(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _files(folder: Path | None) -> list[Path]:
    return sorted(folder.glob("*.*")) if folder else []


def _version(folder: Path | None) -> str:
    """It changes with the code that makes the factors, and with a local model's files."""
    code = digest_of(file for part in CODE for file in (PACKAGE / part).rglob("*.py"))
    return _short_hash(sizes_and_times(_files(folder)), code)


def _lock(scratch: Path) -> BaseFileLock:
    """The system releases it when a process is killed."""
    return FileLock(scratch.with_suffix(".lock"))


@contextmanager
def _working_in(scratch: Path) -> Iterator[None]:
    """One process at a time has the folder, which is empty at first and gone afterwards."""
    scratch.parent.mkdir(parents=True, exist_ok=True)
    with _lock(scratch):
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(exist_ok=True)
        try:
            yield
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _clear_abandoned(cache: Path) -> None:
    """What killed runs left. A folder whose lock is held is still being worked in."""
    for scratch in cache.glob(f"*{SCRATCH}"):
        with suppress(OSError), _lock(scratch).acquire(blocking=False):
            shutil.rmtree(scratch)


def _cache() -> Path:
    cache = Path(os.environ.get("QKOV_CACHE") or user_cache_path("qkov")).resolve()
    _clear_abandoned(cache)
    return cache


def _discard(projects: Iterable[Path], scratch: Path) -> None:
    """They are moved, since one that was left half deleted would be taken for whole."""
    in_use = {opened.project for opened in NEED_THEIR_FOLDER}
    for project in set(projects) - in_use:
        with suppress(OSError):  # Windows moves no folder whose files are open
            project.rename(scratch / project.name)


def cached_project(name: str, revision: str, embedding: str) -> Path:
    """Made again if the code or a folder's files change. A hub revision is fetched only once."""
    params = parse({"embedding": embedding}, FactorParams, Path("from_model"))
    folder = _local(name)
    cache = _cache()
    model = _short_hash(folder or name, revision, embedding)
    project = cache / f"{model}-{_version(folder)}"
    if project.is_dir():
        return project
    scratch = cache / f"{model}{SCRATCH}"
    with _working_in(scratch):
        if not project.is_dir():  # which another process may have made meanwhile
            with unchanged(lambda: _files(folder), f"The files in {name}"):
                _build(str(folder or name), revision, params, scratch / "new")
            _discard(cache.glob(f"{model}-*"), scratch)
            (scratch / "new").rename(project)
    return project


@contextmanager
def passing_folder() -> Iterator[Path]:
    """For a model in memory, which the next step of training would outdate."""
    scratch = _cache() / f"{uuid4().hex}{SCRATCH}"
    with _working_in(scratch):
        yield scratch
    scratch.with_suffix(".lock").unlink(missing_ok=True)


def sample_means_file(factors: Factors, corpus: Path) -> Path:
    code = PACKAGE / "measures/mean_outputs.py"
    key = _short_hash(factors.arch.source, digest_of([code, *_files(corpus)]), _version(None))
    return _cache() / "means" / f"{key}.safetensors"
