from pathlib import Path
from typing import Annotated

from pydantic import Field, StrictInt

from qkov.inputs.sheets import named_files
from qkov.inputs.task_files import TaskColumns, read_task
from qkov.inputs.tasks import MOST_ROWS, Task
from qkov.params.values import Auto, Section, Share, Text
from qkov.runtime.errors import QkovError

KEY = "params.yaml: patching.path"


class PatchingParams(Section):
    path: Text
    columns: TaskColumns
    rows: Annotated[StrictInt, Field(ge=1, le=MOST_ROWS)]
    budget: Annotated[StrictInt, Field(ge=1, le=1_000_000)] | Auto
    negligible: Share
    edges: Annotated[StrictInt, Field(ge=0, le=100_000)] | Auto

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
