"""Whether stored results belong to today's parameters and input files.

DVC records both after a stage has ended. So an edit that is saved just then is cached with the old
result. Only the result's *origin* can tell: its own record of what it was made with.

This can stop a stage, and never changes what one writes, so no stage lists it in dvc.yaml.
"""

import sys
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypedDict, cast, runtime_checkable

from pydantic import BaseModel, RootModel, ValidationError

from qkov.catalogue import ANALYSES, sections, tables_of
from qkov.models.fetch.params import ModelParams
from qkov.params.reading import PARAMS, read_yaml
from qkov.runtime.errors import QkovError
from qkov.store.digest import fingerprint
from qkov.store.parquet import DATA, read_origin
from qkov.store.stored import read_stored

MODEL_SOURCE = "model/source.json"
FACTOR_SETTINGS = "factor/factors.json"

Locate = Callable[[str], Path | None]  # an output's file, by its path under data/


class Origin(TypedDict, total=False):
    """What an output says that it was made with."""

    model: dict[str, str]  # its name and revision
    params: dict[str, dict[str, object]]  # by section
    files: str  # the fingerprint of the user's input files


@runtime_checkable
class ReadsFiles(Protocol):
    """A section of params.yaml that names the user's files."""

    path: str

    def files(self) -> list[Path]: ...


class Stale(NamedTuple):
    """A stage whose results are out of date."""

    stage: str
    what: str  # they were made with, such as "examples.top_k 3, not 7"

    @property
    def repair(self) -> str:
        return f"`dvc repro --force --downstream {self.stage}`"

    def message(self, is_cached: bool) -> str:
        start = f"The results of {self.stage} were made with {self.what}."
        if is_cached:
            return f"{start} DVC takes them for up to date. Repair that with {self.repair}."
        return f"{start} Run `dvc repro`."


def _origin_files() -> Iterator[tuple[str, str]]:
    """Each stage, with the path under data/ of an output that holds its origin."""
    yield "fetch", MODEL_SOURCE
    yield "factor", FACTOR_SETTINGS
    for stage in ANALYSES:
        if tables := tables_of(stage):
            yield stage, f"{tables[-1].name}.parquet"  # its tables all have one origin


def _read_origin(name: str, file: Path) -> Origin:
    if name == MODEL_SOURCE:
        return Origin(model=read_stored(file))
    if name == FACTOR_SETTINGS:
        return Origin(params={"factor": read_stored(file)["params"]})
    return cast(Origin, read_origin(file))


def _read_origins(locate: Locate, stages: Collection[str] | None = None) -> dict[str, Origin]:
    """By stage. A missing or damaged output is passed over: whatever reads it reports that."""
    origins: dict[str, Origin] = {}
    for stage, name in _origin_files():
        if stages is not None and stage not in stages:
            continue
        with suppress(QkovError, KeyError):
            if file := locate(name):
                # `factor` has two: its table adds the model to the parameters in its settings.
                origins[stage] = _read_origin(name, file) | origins.get(stage, Origin())
    return origins


def _valid_sections(document: dict[str, Any]) -> dict[str, BaseModel]:
    """A missing or mistaken section is passed over: `qkov check` and its stage report that."""
    params = {}
    for section, schema in sections().items():
        with suppress(KeyError, ValidationError):
            params[section] = schema.model_validate(document[section] or {})
    return params


def _difference(key: str, made_with: object, wanted: object) -> str | None:
    """The first place where two values differ, in words. None if they are equal."""
    if made_with == wanted:
        return None
    if isinstance(made_with, dict) and isinstance(wanted, dict):
        for name in made_with | wanted:
            if difference := _difference(f"{key}.{name}", made_with.get(name), wanted.get(name)):
                return difference
        return None
    if isinstance(made_with, str | int | float) and isinstance(wanted, str | int | float):
        return f"{key} {made_with!r:.60}, not {wanted!r:.60}"
    return f"another {key}"


def _model_difference(params: ModelParams, origin: Origin, project: Path) -> str | None:
    """In the keys that both have: a model in a folder has no revision."""
    made_with = origin.get("model", {})
    for key, wanted in params.recorded(project).items():
        if key in made_with and made_with[key] != wanted:
            return _difference(f"model.{key}", made_with[key], wanted)
    return None


def _section_difference(section: str, params: BaseModel, origin: Origin) -> str | None:
    made_with = origin.get("params", {}).get(section)
    if made_with is None:  # this output does not depend on the section
        return None
    wanted = params.model_dump()
    has_fixed_keys = not isinstance(params, RootModel)  # in `prompts`, the user chooses the keys
    if has_fixed_keys:
        # An output of an older release lacks the keys that were added since, and is not stale.
        wanted = {key: wanted.get(key) for key in made_with}
    return _difference(section, made_with, wanted)


def _changed_parameters(
    params: dict[str, BaseModel], origins: dict[str, Origin], project: Path
) -> Iterator[Stale]:
    """For each section, the first stage that was made with other values.

    Later stages repeat what they inherit, so the section's own stage is asked first.
    """
    for section, values in params.items():
        own_stage = "fetch" if section == "model" else section
        for stage in sorted(origins, key=lambda stage: stage != own_stage):
            if isinstance(values, ModelParams):
                difference = _model_difference(values, origins[stage], project)
            else:
                difference = _section_difference(section, values, origins[stage])
            if difference:
                yield Stale(stage, difference)
                break


def _changed_files(
    params: dict[str, BaseModel], origins: dict[str, Origin], project: Path
) -> Iterator[Stale]:
    """The stages that read other corpora, tasks or pairs than the project now has."""
    for stage, origin in origins.items():
        values = params.get(stage)
        if "files" not in origin or not isinstance(values, ReadsFiles):
            continue
        in_project = values.model_copy(update={"path": str(project / values.path)})
        with suppress(QkovError):  # a missing path, which the stage itself reports
            if fingerprint(in_project.files()) != origin["files"]:
                yield Stale(stage, f"other files than are now in {values.path}")


def _dvc_would_skip(project: Path, stage_name: str) -> bool:
    """Whether DVC takes the stage for up to date. Importing DVC takes a second."""
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    root = project.resolve()
    try:
        with Repo(str(root)) as repo:
            stage = repo.stage.load_one(str(root / "dvc.yaml"), stage_name)
            if stage.frozen:  # out of date by the user's choice, and not by a wrong record
                return False
            # Part by part, which takes no lock: a stage may ask this while DVC is running it.
            return not any(part.status() for part in (*stage.deps, *stage.outs))
    except DvcException:
        return False


def stale_parameters(document: dict[str, Any], locate: Locate) -> list[Stale]:
    """For any params.yaml and any set of outputs, such as those of an earlier commit."""
    origins = _read_origins(locate)
    return list(_changed_parameters(_valid_sections(document), origins, project=Path()))


def stale_results(
    project: Path = Path(), stages: Collection[str] | None = None
) -> list[tuple[Stale, bool]]:
    """Each stale stage once, with whether DVC has cached it as up to date.

    With `stages` it is quick: only their parameters are checked, and no input file is read.
    """
    try:
        params = _valid_sections(read_yaml(project / PARAMS))
    except QkovError:  # with no parameters to read, nothing can disagree with them
        return []
    origins = _read_origins((project / DATA).joinpath, stages)
    reasons = list(_changed_parameters(params, origins, project))
    if stages is None:
        reasons += _changed_files(params, origins, project)

    first_reasons: dict[str, Stale] = {}
    for stale in reasons:
        first_reasons.setdefault(stale.stage, stale)
    return [(stale, _dvc_would_skip(project, stale.stage)) for stale in first_reasons.values()]


def warn_if_stale(project: Path, stages: Collection[str] | None) -> None:
    """For qkov.api. The warning points at the user's line, which called the caller of this."""
    for stale, is_cached in stale_results(project, stages):
        warnings.warn(stale.message(is_cached), stacklevel=3)


def require_fresh() -> None:
    """Before a page is written. What DVC will rerun by itself only gets a warning."""
    results = stale_results()
    errors = [stale.message(is_cached) for stale, is_cached in results if is_cached]
    if errors:
        raise QkovError("\n".join(errors))
    for stale, is_cached in results:
        print(stale.message(is_cached), file=sys.stderr)
