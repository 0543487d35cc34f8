"""The rows of a task, a prompt or a head, kept apart from the outputs, which DVC deletes."""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from typing import Self
from zipfile import BadZipFile, ZipFile

import pyarrow as pa

from qkov.store.atomic import remove_partial_files, replacing
from qkov.store.code import require_same_code
from qkov.store.digest import digest_of, key_of
from qkov.store.parquet import DATA
from qkov.store.table import Rows, Table

BY_TASK = DATA / ".by-task"
SPARE_ENTRIES = 16  # kept besides those in use, so that undoing an edit costs nothing


def _imported_files(without: Collection[ModuleType]) -> set[Path]:
    """The stage's script, and what it has imported of qkov."""
    files = set()
    for name, module in list(sys.modules.items()):
        is_ours = name == "__main__" or name.startswith("qkov.")
        if is_ours and module not in without and (file := getattr(module, "__file__", None)):
            files.add(Path(file))
    return files


def _is_whole(file: Path) -> bool:
    with suppress(FileNotFoundError, BadZipFile), ZipFile(file) as archive:
        return archive.testzip() is None
    return False


def _load(file: Path, tables: Sequence[Table]) -> Iterator[Rows]:
    by_name = {table.name: table for table in tables}
    with ZipFile(file) as archive:
        for entry in archive.infolist():
            table = by_name[entry.filename.partition(" ")[0]]
            yield Rows(table, pa.ipc.open_stream(archive.read(entry)).read_all(), {})


class Memo:
    """An entry is used only if the code, the stage's `inputs` and its own are all the same.

    The code is what has been imported, and any `later` files that will be. The modules in `without`
    may change at no cost, so no `compute` may call them: they word sentences from the stored rows.
    """

    def __init__(
        self,
        folder: Path,
        *inputs: object,
        later: Iterable[Path] = (),
        without: Collection[ModuleType] = (),
    ) -> None:
        self.folder = folder
        self.code = _imported_files(without).union(later)
        self.inputs = key_of(digest_of(self.code), version("torch"), inputs)
        self.in_use: set[Path] = set()
        require_same_code(self.code)

    def rows(
        self, tables: Sequence[Table], inputs: object, compute: Callable[[], Iterable[Rows]]
    ) -> Iterator[Rows]:
        """What `compute` gives from these inputs: rows of these tables, with no facts."""
        file = self.folder / f"{key_of(self.inputs, inputs)}.zip"
        self.in_use.add(file)
        if _is_whole(file):
            yield from _load(file, tables)
            return
        with replacing(file) as partial, ZipFile(partial, "w") as archive:
            for number, rows in enumerate(compute()):
                with (
                    archive.open(f"{rows.table.name} {number}", "w") as entry,
                    pa.ipc.new_stream(entry, rows.data.schema) as writer,
                ):
                    writer.write_table(rows.data)
                yield rows
            require_same_code(self.code)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure:  # the run has not come to all the entries that it needs
            return
        remove_partial_files(self.folder)
        unused = set(self.folder.glob("*.zip")) - self.in_use
        for file in sorted(unused, key=lambda file: -file.stat().st_mtime)[SPARE_ENTRIES:]:
            file.unlink()
