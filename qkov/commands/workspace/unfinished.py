"""The files that `qkov init` has set out to write, noted until it has finished.

If it is killed or the disk fills, the next run would otherwise take half a sample folder for the
user's own, and would not commit the files that are already in place.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from qkov.store.atomic import write_text


class Unfinished:
    def __init__(self, folder: Path, command: Literal["init", "upgrade"]) -> None:
        self._file = folder / f".qkov-{command}.partial"  # an ending that git ignores
        self.names: set[str] = set()  # by path in the workspace
        if self._file.exists():
            self.names.update(self._file.read_text("utf-8").splitlines())

    def add(self, names: Iterable[str]) -> None:
        self.names.update(names)
        write_text(self._file, "\n".join(sorted(self.names)))

    def finish(self) -> None:
        self._file.unlink()
