"""What every stage does first and last."""

import inspect
from collections.abc import Callable
from itertools import chain
from pathlib import Path

from pydantic import BaseModel

from qkov.params.reading import parse_section, read_yaml
from qkov.runtime.errors import QkovError, plain_errors
from qkov.runtime.memory import reuse_freed_memory, use_huge_pages
from qkov.runtime.pipeline import stage_of
from qkov.store.digest import unchanged
from qkov.store.record import Record, users_files


def _read_sections(schemas: dict[str, type[BaseModel]]) -> dict[str, BaseModel]:
    document = read_yaml()
    return {name: parse_section(document, name, schema) for name, schema in schemas.items()}


def run_stage(main: Callable[..., None], **schemas: type[BaseModel]) -> None:
    """Run `main` on these sections of params.yaml, and record what its outputs were made from.

    It fails if any of that changes meanwhile. DVC looks at it only after a stage ends, so it
    would otherwise cache the old result under the new inputs, for good.
    """
    reuse_freed_memory()
    use_huge_pages()
    with plain_errors():
        stage = stage_of(Path(inspect.getfile(inspect.unwrap(main))))
        sections = _read_sections(schemas)

        def files_read() -> list[Path]:
            return list(chain(stage.inputs(), *users_files(sections).values()))

        with unchanged(files_read, f"The input files of {stage.name}"):
            record = Record.take(stage.name, sections, stage.inputs())
            main(*sections.values())
            record.write(stage.folder)
        for name, after in _read_sections(schemas).items():
            if after != sections[name]:
                raise QkovError(
                    f"params.yaml: {name} changed while its stage ran, so the result was not "
                    "kept. Run `dvc repro` again."
                )
