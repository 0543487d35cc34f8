"""A task's or a prompt's tables, kept outside the outputs, which DVC deletes before every run."""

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


class RunningCode:
    """The code that results are kept under: what is imported, and `more` that may be later."""

    def __init__(self, *more: Path, without: Collection[ModuleType] = ()) -> None:
        self._files = _imported_files(without).union(more)
        self.key = key_of(digest_of(self._files), version("torch"))
        self.require_same()

    def require_same(self) -> None:
        """Before anything is kept under the key."""
        require_same_code(self._files)


def _load(file: Path, tables: Sequence[Table]) -> Iterator[Rows]:
    by_name = {table.name: table for table in tables}
    with ZipFile(file) as archive:
        for entry in archive.infolist():
            table = by_name[entry.filename.partition(" ")[0]]
            yield Rows(table, pa.ipc.open_stream(archive.read(entry)).read_all(), {})


def _save(file: Path, results: list[Rows]) -> None:
    with replacing(file) as partial, ZipFile(partial, "w") as archive:
        for number, rows in enumerate(results):
            with (
                archive.open(f"{rows.table.name} {number}", "w") as entry,
                pa.ipc.new_stream(entry, rows.data.schema) as writer,
            ):
                writer.write_table(rows.data)


class Memo:
    """An entry is used only if the code, the stage's `inputs` and its own are all the same.

    The modules in `without` may change at no cost, so no `compute` may call them. A stage that
    words its sentences from the rows that it gets back names the module that does so:

        from qkov.analyses.graph import sentence
        Memo(BY_TASK / "graph", *inputs, without=[sentence])
    """

    def __init__(self, folder: Path, *inputs: object, without: Collection[ModuleType] = ()) -> None:
        self.folder = folder
        self.code = RunningCode(without=without)
        self.inputs = key_of(self.code.key, inputs)
        self.in_use: set[Path] = set()

    def rows(
        self, tables: Sequence[Table], inputs: object, compute: Callable[[], Iterable[Rows]]
    ) -> list[Rows]:
        """What `compute` gives from these inputs: rows of these tables, with no facts."""
        file = self.folder / f"{key_of(self.inputs, inputs)}.zip"
        self.in_use.add(file)
        with suppress(FileNotFoundError, BadZipFile):
            return list(_load(file, tables))
        results = list(compute())
        self.code.require_same()
        _save(file, results)
        return results

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure:  # the run has not come to all the entries that it needs
            return
        remove_partial_files(self.folder)
        unused = set(self.folder.glob("*.zip")) - self.in_use
        for file in sorted(unused, key=lambda file: -file.stat().st_mtime)[SPARE_ENTRIES:]:
            file.unlink()
