"""A model's factors in the user's cache, made by the code that the stages use."""

import hashlib
import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from platformdirs import user_cache_path

from qkov.analyses.factor.params import FactorParams
from qkov.circuits.architecture import FACTORS
from qkov.commands.workspace.template import PACKAGE, files_of
from qkov.params.reading import parse
from qkov.store.digest import digest_of

CODE = ("circuits", "store", "models", "analyses/factor")  # what makes the factors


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


def _version(folder: Path | None) -> str:
    """It changes with the code that makes the factors, and with a local model's files."""
    files = sorted(folder.glob("*.*")) if folder else []
    state = [(file, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    code = digest_of(file for part in CODE for file in (PACKAGE / part).rglob("*.py"))
    return _short_hash(state, code)


def cached_project(name: str, revision: str, embedding: str) -> Path:
    """Made again if the code or a folder's files change. A hub revision is fetched only once."""
    params = parse({"embedding": embedding}, FactorParams, Path("from_model"))
    folder = _local(name)
    cache = Path(os.environ.get("QKOV_CACHE") or user_cache_path("qkov"))
    model = _short_hash(folder or name, revision, embedding)
    project = cache / f"{model}-{_version(folder)}"
    if project.is_dir():
        return project
    cache.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=cache, ignore_cleanup_errors=True) as scratch:
        built = Path(scratch, "new")
        _build(str(folder or name), revision, params, built)
        if not project.is_dir():  # which another process may have made meanwhile
            for outdated in cache.glob(f"{model}-*"):
                shutil.rmtree(outdated, ignore_errors=True)
            built.rename(project)
    return project
