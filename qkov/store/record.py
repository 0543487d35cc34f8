"""What a stage's outputs were computed from, which it writes into their folder."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Protocol, runtime_checkable

from pydantic import BaseModel, ValidationError

from qkov.store.atomic import write_text
from qkov.store.digest import quick_digest

RECORD = "record.json"


@runtime_checkable
class ReadsFiles(Protocol):
    """A section of params.yaml that names the user's files."""

    path: str

    def files(self) -> list[Path]: ...


@runtime_checkable
class NamesModel(Protocol):
    """The section `model`, which has many ways to write one folder."""

    def recorded(self, project: Path) -> dict[str, str]: ...


class StageRecord(BaseModel):
    """It holds no times, so equal inputs give equal bytes, and later stages need not rerun."""

    format_version: Literal[1] = 1
    stage: str
    params: dict[str, dict[str, Any]]  # by section
    files: dict[str, str]  # a digest of the user's files, by the section that names them
    inputs: dict[str, str]  # a digest of each file that an earlier stage wrote, by its path

    @classmethod
    def take(
        cls, stage: str, sections: Mapping[str, BaseModel], inputs: Iterable[Path]
    ) -> "StageRecord":
        return cls(
            stage=stage,
            params={name: recorded(section, Path()) for name, section in sections.items()},
            files={name: quick_digest(*files) for name, files in users_files(sections).items()},
            inputs={file.as_posix(): quick_digest(file) for file in inputs},
        )

    def write(self, folder: Path) -> None:
        write_text(folder / RECORD, json.dumps(self.model_dump(), indent=2, sort_keys=True) + "\n")


def recorded(section: BaseModel, project: Path) -> dict[str, Any]:
    if isinstance(section, NamesModel):
        return section.recorded(project)
    return section.model_dump(mode="json")


def users_files(sections: Mapping[str, BaseModel]) -> dict[str, list[Path]]:
    return {
        name: section.files()
        for name, section in sections.items()
        if isinstance(section, ReadsFiles)
    }


def files_metadata(section: ReadsFiles) -> dict[str, object]:
    """What a table says of the user's files that it was made from."""
    return {"files": quick_digest(*section.files())}


def read_records(files: Iterable[Path]) -> list[StageRecord]:
    """Those that can be read."""
    records = []
    for file in files:
        with suppress(OSError, ValidationError):
            records.append(StageRecord.model_validate_json(file.read_bytes()))
    return records
