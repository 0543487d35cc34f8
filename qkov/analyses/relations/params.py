from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator

from qkov.inputs.pairs import read_pairs
from qkov.inputs.sheets import named_files
from qkov.params.values import Section, Text, auto_or, between, describe

KEY = "params.yaml: relations.path"
ACCURACY = 0.75


def _yes_or_no(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"has {describe(value)}, but must be true or false.")
    return value


class RelationsParams(Section):
    path: Text  # no default: dvc.yaml reads it too
    header: Annotated[Literal["auto"] | bool, auto_or(BeforeValidator(_yes_or_no))] = "auto"
    accuracy: Annotated[float, between(0, 1)] = ACCURACY

    def files(self) -> list[Path]:
        return list(named_files(Path(self.path), KEY).values())

    def relations(self) -> dict[str, list[tuple[str, str]]]:
        files = named_files(Path(self.path), KEY)
        header = None if self.header == "auto" else self.header
        return {name: read_pairs(file, header).pairs for name, file in files.items()}
