from pathlib import Path
from typing import Annotated, Literal

from qkov.inputs.sheets import named_files
from qkov.inputs.tasks import Task, read_task
from qkov.params.values import Section, Text, auto_or, whole

KEY = "params.yaml: patching.path"


class PatchingParams(Section):
    path: Text  # no default: dvc.yaml reads it too
    budget: Annotated[Literal["auto"] | int, auto_or(whole(1, 1_000_000))] = "auto"
    edges: Annotated[Literal["auto"] | int, auto_or(whole(0, 100_000))] = "auto"
    circuit_heads: Annotated[int, whole(1, 40)] = 20

    def files(self) -> list[Path]:
        return list(named_files(Path(self.path), KEY).values())

    def tasks(self) -> list[Task]:
        return [read_task(name, file) for name, file in named_files(Path(self.path), KEY).items()]
