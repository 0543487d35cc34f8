from pathlib import Path
from typing import Annotated

from qkov.core.pairs import read_pairs
from qkov.core.sheets import named_files
from qkov.core.values import Section, Text, between

KEY = "params.yaml: relations.path"
ACCURACY = 0.75


class RelationsParams(Section):
    path: Text  # no default: dvc.yaml reads it too
    accuracy: Annotated[float, between(0, 1)] = ACCURACY

    def files(self) -> list[Path]:
        return list(named_files(Path(self.path), KEY).values())

    def relations(self) -> dict[str, list[tuple[str, str]]]:
        files = named_files(Path(self.path), KEY)
        return {name: read_pairs(file).pairs for name, file in files.items()}
