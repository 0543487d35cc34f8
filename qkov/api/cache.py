"""Models' factors and means in the user's cache, made by the code that the stages use.

An entry is a folder, named for what it holds and for the version of that. It is built aside by
one process at a time, sealed with its files' checksum, and used only while it matches that.
"""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp
from uuid import uuid4

from filelock import BaseFileLock, FileLock
from platformdirs import user_cache_path

from qkov.analyses.factor.params import FactorParams
from qkov.api.opened import MODEL, NEED_THEIR_FOLDER
from qkov.circuits.architecture import FACTORS
from qkov.circuits.factors import Factors
from qkov.models.fetch.files import fetch, hub_has_moved_on, local_files
from qkov.models.fetch.layout import switch_off_bos
from qkov.params.reading import parse
from qkov.runtime.errors import QkovError
from qkov.shipped import PACKAGE, files_of
from qkov.store.digest import checksum, key_of
from qkov.store.stored import read_stored

FACTORS_CODE = ("circuits", "store", "models", "analyses/factor")
MEANS_CODE = (*FACTORS_CODE, "engine", "inputs", "measures", "analyses/corpus")
SURVEY_CODE = (*MEANS_CODE, "analyses/neurons")
# A project's data/corpus is the user's to replace or delete, so the package has its own copy.
SAMPLE_CORPUS = Path(__file__).with_name("sample_corpus")
SEAL = "checksum"
SCRATCH = ".qkov-unfinished"  # the ending of the folder in which an entry is built


def _local(name: str) -> Path | None:
    """The model's folder. Those that ship are found from anywhere."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return folder.resolve()
    shipped = files_of(("models/tiny-*/config.json",)).get(f"{name}/config.json")
    return shipped.parent if shipped else None


def _code(parts: tuple[str, ...]) -> list[Path]:
    return sorted(file for part in parts for file in (PACKAGE / part).rglob("*.py"))


def _seal_of(entry: Path) -> bytes:
    files = [path for path in entry.rglob("[!.]*") if path.is_file() and path.name != SEAL]
    return checksum(files).encode()


def _is_intact(entry: Path) -> bool:
    with suppress(OSError):  # as when a part is gone
        return (entry / SEAL).read_bytes() == _seal_of(entry)
    return False


def _lock(scratch: Path) -> BaseFileLock:
    """The scratch folder's lock, which the system releases when a process is killed."""
    return FileLock(scratch.with_suffix(".lock"))


@contextmanager
def _working_in(scratch: Path) -> Iterator[None]:
    """Hold the scratch folder against other processes. It is empty at first, and gone after."""
    with _lock(scratch):
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(exist_ok=True)
        try:
            yield
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _clear_abandoned(cache: Path) -> None:
    """Remove what killed runs left. A folder whose lock is held is still being worked in."""
    for scratch in cache.glob(f"*{SCRATCH}"):
        with suppress(OSError), _lock(scratch).acquire(blocking=False):
            shutil.rmtree(scratch)


def _cache() -> Path:
    cache = Path(os.environ.get("QKOV_CACHE") or user_cache_path("qkov")).resolve()
    cache.mkdir(parents=True, exist_ok=True)
    _clear_abandoned(cache)
    return cache


def _discard(entries: Iterable[Path], scratch: Path) -> None:
    """Move entries into the scratch folder, which is cleared even after a killed run."""
    in_use = {opened.project for opened in NEED_THEIR_FOLDER}
    for entry in set(entries) - in_use:
        with suppress(OSError):  # Windows moves no folder whose files are open
            entry.rename(scratch / entry.name)


def _entry(
    key: str,
    version: str,
    build: Callable[[Path], None],
    is_outdated: Callable[[Path], bool] = lambda _: False,
) -> Path:
    """The folder that `build` fills, which takes the place of the key's other versions."""
    cache = _cache()
    tried: set[Path] = set()

    def usable() -> Path | None:
        for entry in set(cache.glob(f"{key}-{version}-*")) - tried:
            tried.add(entry)
            if _is_intact(entry) and not is_outdated(entry):
                return entry
        return None

    if entry := usable():
        return entry
    scratch = cache / f"{key}{SCRATCH}"
    with _working_in(scratch):
        if entry := usable():  # which another process has made meanwhile
            return entry
        new = scratch / "new"
        build(new)
        (new / SEAL).write_bytes(_seal_of(new))
        _discard(cache.glob(f"{key}-*"), scratch)
        return new.rename(cache / f"{key}-{version}-{uuid4().hex[:8]}")


def cached_project(name: str, revision: str, embedding: str, bos: bool = True) -> Path:
    """A model's factored project, made again if the code, its files or its revision changed."""
    params = parse({"embedding": embedding}, FactorParams, Path("from_model"))
    origin = str(_local(name) or name)

    def version() -> str:
        return checksum(_code(FACTORS_CODE) + local_files(origin))

    def build(project: Path) -> None:
        from qkov.analyses.factor.work import store_factors

        fetch(origin, revision, project / MODEL)
        if not bos:
            switch_off_bos(project / MODEL)
        store_factors(project / MODEL, project / FACTORS, params)
        if version() != wanted:
            raise QkovError(f"The files in {name} changed while they were read. Try again.")

    def is_outdated(project: Path) -> bool:
        return hub_has_moved_on(read_stored(project / MODEL / "source.json"))

    wanted = version()
    return _entry(key_of(origin, revision, embedding, bos), wanted, build, is_outdated)


@contextmanager
def temporary_project() -> Iterator[Path]:
    """A folder for a model in memory, whose factors the next step of training would outdate."""
    scratch = Path(mkdtemp(SCRATCH, dir=_cache()))
    with _working_in(scratch):
        yield scratch
    scratch.with_suffix(".lock").unlink(missing_ok=True)


def _from_sample(
    about: tuple[object, ...], code: tuple[str, ...], write: Callable[[Path], None]
) -> Path:
    """A file that is made from SAMPLE_CORPUS. `write` is given its path if it has to be made."""
    name = f"{about[0]}.safetensors"
    version = checksum(_code(code) + sorted(SAMPLE_CORPUS.glob("*.txt")))
    return _entry(key_of(*about), version, lambda folder: write(folder / name)) / name


def sample_means_file(factors: Factors, write: Callable[[Path], None]) -> Path:
    return _from_sample(("means", factors.arch.source, factors.arch.bos), MEANS_CODE, write)


def sample_survey_file(factors: Factors, layers: list[int], write: Callable[[Path], None]) -> Path:
    about = ("survey", factors.arch.source, factors.arch.bos, factors.params, layers)
    return _from_sample(about, SURVEY_CODE, write)
