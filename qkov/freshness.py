"""Whether stored results belong to today's parameters and input files.

DVC records both after a stage has ended. So an edit that is saved just then is cached with the old
result, and only what each output says that it was made with can tell.

This can stop a stage, and never changes what one writes, so no stage lists it in dvc.yaml.
"""

import sys
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import chdir, suppress
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from qkov.catalogue import sections, tables
from qkov.models.fetch.params import ModelParams
from qkov.params.reading import PARAMS, read_yaml
from qkov.runtime.errors import QkovError
from qkov.store.digest import fingerprint
from qkov.store.parquet import DATA, read_origin
from qkov.store.stored import read_stored

Locate = Callable[[str], Path | None]  # an output's file, by its path under data/
FOLDERS = {"corpus_stats": "corpus"}  # any other is named after its stage


class Stale(NamedTuple):
    stage: str
    what: str  # such as "examples.top_k 3, not 7"

    @property
    def repair(self) -> str:
        return f"`dvc repro --force --downstream {self.stage}`"

    def message(self, is_cached: bool) -> str:
        start = f"The results of {self.stage} were made with {self.what}."
        if is_cached:
            return f"{start} DVC takes them for up to date. Repair that with {self.repair}."
        return f"{start} Run `dvc repro`."


def _records(locate: Locate) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each stage, with what one of its outputs says. Damaged ones are for their readers to name."""
    files = [("fetch", "model/source.json"), ("factor", "factor/factors.json")]
    for folder, table in {x.name.partition("/")[0]: x for x in tables()}.items():
        files.append((FOLDERS.get(folder, folder), f"{table.name}.parquet"))
    for stage, name in files:
        with suppress(QkovError, KeyError):
            if (file := locate(name)) is None:
                continue
            if name.endswith(".parquet"):
                yield stage, read_origin(file)
            elif stage == "fetch":
                yield stage, {"model": read_stored(file)}
            else:
                yield stage, {"params": {"factor": read_stored(file)["params"]}}


def _difference(key: str, made: Any, wanted: Any) -> str | None:
    if made == wanted:
        return None
    if isinstance(made, dict) and isinstance(wanted, dict):
        inner = (_difference(f"{key}.{x}", made.get(x), wanted.get(x)) for x in made | wanted)
        return next(filter(None, inner), None)
    if isinstance(made, str | int | float) and isinstance(wanted, str | int | float):
        return f"{key} {made!r:.60}, not {wanted!r:.60}"
    return f"another {key}"


def _against(section: str, wanted: BaseModel, origin: dict[str, Any]) -> str | None:
    if isinstance(wanted, ModelParams):
        source, now = origin.get("model", {}), wanted.recorded()
        known = {key: source[key] for key in now if key in source}
        return _difference(section, known, {key: now[key] for key in known})
    if (made := origin.get("params", {}).get(section)) is None:
        return None
    current = wanted.model_dump()
    if "root" not in type(wanted).model_fields:  # an older output has fewer keys
        current = {key: current.get(key) for key in made}
    return _difference(section, made, current)


def stale_parameters(document: dict[str, Any], locate: Locate) -> list[Stale]:
    """For each section, the first stage whose outputs disagree with it."""
    records, found = list(_records(locate)), []
    for section, schema in sections().items():
        with suppress(KeyError, ValidationError):  # `qkov check` and the stage name those
            wanted = schema.model_validate(document[section] or {})
            owner = "fetch" if section == "model" else section
            for stage, origin in sorted(records, key=lambda record: record[0] != owner):
                if what := _against(section, wanted, origin):
                    found.append(Stale(stage, what))
                    break
    return found


def _stale_files(document: dict[str, Any], locate: Locate) -> Iterator[Stale]:
    for stage, origin in _records(locate):
        if "files" in origin:
            with suppress(KeyError, ValidationError, QkovError):
                params: Any = sections()[stage].model_validate(document[stage])
                if fingerprint(params.files()) != origin["files"]:
                    yield Stale(stage, f"other files than are now in {params.path}")


def _dvc_would_skip(stage: str) -> bool:
    """Importing DVC takes a second, so it is asked only about a result that is out of date."""
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    try:
        with Repo() as repo:
            found = repo.stage.get_target(stage)
            # Part by part, which takes no lock: a stage may ask this while DVC is running it.
            return not (found.frozen or any(x.status() for x in (*found.deps, *found.outs)))
    except DvcException:
        return False


def stale_results(
    project: Path = Path(), stages: Collection[str] | None = None
) -> list[tuple[Stale, bool]]:
    """Each with whether DVC has cached it as up to date.

    With `stages` it is quick: only their parameters are checked, and no input file is read.
    """

    def locate(name: str) -> Path | None:
        folder = name.partition("/")[0]
        stage = (FOLDERS | {"model": "fetch"}).get(folder, folder)
        return DATA / name if stages is None or stage in stages else None

    with chdir(project):
        try:
            document = read_yaml(PARAMS)
        except QkovError:
            return []
        found = stale_parameters(document, locate)
        if stages is None:
            found += _stale_files(document, locate)
        by_stage = {one.stage: one for one in reversed(found)}
        return [(one, _dvc_would_skip(one.stage)) for one in reversed(by_stage.values())]


def warn_if_stale(project: Path, stages: Collection[str] | None) -> None:
    for stale, is_cached in stale_results(project, stages):
        warnings.warn(stale.message(is_cached), stacklevel=3)


def require_fresh() -> None:
    """Before a page is written. What DVC will rerun by itself only gets a warning."""
    found = stale_results()
    if cached := [stale.message(True) for stale, is_cached in found if is_cached]:
        raise QkovError("\n".join(cached))
    for stale, _ in found:
        print(stale.message(False), file=sys.stderr)
