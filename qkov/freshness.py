"""Whether each stage's record still matches the project's parameters, files and other outputs.

This can stop a stage, and never changes what one writes, so no stage lists it in dvc.yaml.
"""

import sys
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, RootModel, ValidationError

from qkov.catalogue import sections
from qkov.models.fetch.params import ModelParams
from qkov.params.reading import PARAMS, read_yaml
from qkov.runtime.errors import QkovError
from qkov.store.digest import quick_digest
from qkov.store.migration import without_retired_keys
from qkov.store.record import RECORD, ReadsFiles, StageRecord, read_records, recorded

REPRO = "dvc repro"
CHECKOUT = "dvc checkout"


class Stale(NamedTuple):
    """A stage whose results are out of date."""

    stage: str
    what: str  # they were made with, such as "examples.top_k 3, not 7"
    repair: str  # a command

    def message(self, is_cached: bool) -> str:
        advice = "DVC takes them for up to date. Repair that with" if is_cached else "Run"
        return f"The results of {self.stage} were made with {self.what}. {advice} `{self.repair}`."


def forced_rerun(stage: str) -> str:
    return f"dvc repro --force --downstream {stage}"


def valid_sections(document: dict[str, Any]) -> dict[str, BaseModel]:
    """A missing or mistaken section is passed over: `qkov check` and its stage report that."""
    valid = {}
    for name, schema in sections().items():
        with suppress(KeyError, ValidationError):
            valid[name] = schema.model_validate(without_retired_keys(name, document[name] or {}))
    return valid


def _unequal(key: str, made_with: object, wanted: object) -> Iterator[str]:
    """Each place where two values differ, in words."""
    if isinstance(made_with, dict) and isinstance(wanted, dict):
        for name in made_with | wanted:
            yield from _unequal(f"{key}.{name}", made_with.get(name), wanted.get(name))
    elif made_with != wanted:
        is_short = all(isinstance(value, str | int | float) for value in (made_with, wanted))
        yield f"{key} {made_with!r:.60}, not {wanted!r:.60}" if is_short else f"another {key}"


def _keys_of(made_with: dict[str, Any], wanted: dict[str, Any]) -> dict[str, Any]:
    """A stage may read only some keys, and a later release may add others."""
    return {key: wanted.get(key, value) for key, value in made_with.items()}


def differences(
    record: StageRecord,
    params: dict[str, BaseModel],
    project: Path,
    digest: Callable[..., str] = quick_digest,
) -> Iterator[str]:
    """What the results were made with, and would not be now. What is absent is passed over."""
    for name in sorted(record.params.keys() & params.keys()):
        made_with = record.params[name]
        section = params[name]
        wanted = recorded(section, project)
        if isinstance(section, RootModel):  # whose keys are the user's own, as in `prompts`
            wanted = {key: _keys_of(made_with.get(key, one), one) for key, one in wanted.items()}
        else:
            wanted = _keys_of(made_with, wanted)
        yield from _unequal(name, made_with, wanted)

        if name in record.files and isinstance(section, ReadsFiles):
            in_project = section.model_copy(update={"path": str(project / section.path)})
            with suppress(QkovError, OSError):
                if digest(*in_project.files()) != record.files[name]:
                    yield f"other files than are now in {section.path}"

    for path, made_from in record.inputs.items():
        with suppress(OSError):
            if digest(project / path) != made_from:
                yield f"another {Path(path).parent.as_posix()}"


def was_made_from(folder: Path, *inputs: Path) -> bool:
    """Whether a stage's outputs came from what these folders now hold, by its record."""
    for record in read_records([folder / RECORD]):
        read = {path: made for path, made in record.inputs.items() if Path(path).parent in inputs}
        if any(differences(record.model_copy(update={"inputs": read}), {}, Path())):
            return False
    return True


def _repair(project: Path, stage_name: str) -> str:
    """The command that puts a stale stage right. Importing DVC takes a second."""
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    root = project.resolve()
    with suppress(DvcException), Repo(str(root)) as repo:
        # Part by part, which takes no lock: a stage may ask this while DVC is running it.
        stage = repo.stage.load_one(str(root / "dvc.yaml"), stage_name)
        if stage.frozen or any(part.status() for part in stage.params):
            return REPRO
        if any("modified" in out.status().values() for out in stage.outs):
            return CHECKOUT  # dvc.lock names other outputs, as it does after `git checkout`
        if not any(part.status() for part in (*stage.deps, *stage.outs)):
            return forced_rerun(stage_name)
    return REPRO


def stale_results(
    project: Path = Path(), stages: Collection[str] | None = None
) -> list[tuple[Stale, bool]]:
    """Each cause once, with whether DVC has cached its stage as up to date.

    With `stages` it is quick: only they are checked, and none of the user's files is read.
    """
    records = read_records(sorted(project.glob(f"data/*/{RECORD}")))
    if stages is not None:
        records = [one.model_copy(update={"files": {}}) for one in records if one.stage in stages]
    params = {}
    with suppress(QkovError):
        params = valid_sections(read_yaml(project / PARAMS))

    digest = cache(quick_digest)  # most stages read the same files
    stale = {}
    # A cause that several stages share is laid to the one that reads the least.
    for record in sorted(records, key=lambda one: (len(one.params), len(one.inputs))):
        what = next(differences(record, params, project, digest), None)
        model = params.get("model") if record.stage == "fetch" and stages is None else None
        if not what and isinstance(model, ModelParams) and model.differs_from_copy(project):
            what = f"other files than are now in {model.name}"
        if what and what not in stale:
            stale[what] = Stale(record.stage, what, _repair(project, record.stage))
    return [(one, one.repair == forced_rerun(one.stage)) for one in stale.values()]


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
