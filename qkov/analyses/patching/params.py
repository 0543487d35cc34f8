from pathlib import Path
from typing import Annotated, Literal

from qkov.inputs.sheets import named_files
from qkov.inputs.task_files import NO_CHOICE, TaskColumns, read_task
from qkov.inputs.tasks import MOST_ROWS, Task
from qkov.params.values import Section, Text, auto_or, between, whole
from qkov.runtime.errors import QkovError

KEY = "params.yaml: patching.path"


class PatchingParams(Section):
    path: Text  # no default: dvc.yaml reads it too
    columns: TaskColumns = NO_CHOICE
    rows: Annotated[int, whole(1, MOST_ROWS)] = MOST_ROWS
    budget: Annotated[Literal["auto"] | int, auto_or(whole(1, 1_000_000))] = "auto"
    negligible: Annotated[float, between(0, 1)] = 0.0
    edges: Annotated[Literal["auto"] | int, auto_or(whole(0, 100_000))] = "auto"
    circuit_heads: Annotated[int, whole(1, 40)] = 20

    def files(self) -> list[Path]:
        return list(named_files(Path(self.path), KEY).values())

    def tasks(self) -> list[Task]:
        files = named_files(Path(self.path), KEY)
        tasks = [read_task(name, file, self.columns) for name, file in files.items()]
        for key, heading in self.columns.headings().items():
            if not any(heading in task.headings for task in tasks):
                raise QkovError(
                    f"params.yaml: patching.columns.{key} is {heading!r}, but no task in "
                    f"{self.path} has that column. Correct it, or remove the key."
                )
        return tasks
