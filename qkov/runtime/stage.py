"""What every stage does first and last."""

import inspect
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path

from pydantic import BaseModel

from qkov.params.reading import parse_section, read_yaml
from qkov.runtime.errors import QkovError, plain_errors
from qkov.runtime.memory import reuse_freed_memory, use_huge_pages
from qkov.runtime.pipeline import Stage, stage_of
from qkov.store.atomic import remove_partial_files
from qkov.store.code import require_same_code
from qkov.store.digest import unchanged
from qkov.store.record import StageRecord, users_files


def _read_sections(schemas: dict[str, type[BaseModel]]) -> dict[str, BaseModel]:
    document = read_yaml()
    return {name: parse_section(document, name, schema) for name, schema in schemas.items()}


@contextmanager
def _discarded_on_failure(stage: Stage) -> Iterator[None]:
    try:
        yield
    except BaseException:
        shutil.rmtree(stage.folder, ignore_errors=True)  # the report, which is a file, stays
        raise


@contextmanager
def running(script: Path) -> Iterator[Stage]:
    """Around the work of this script's stage, which keeps nothing if its code changes meanwhile."""
    with plain_errors():
        stage = stage_of(script)
        require_same_code(stage.other_deps)
        for output in stage.outputs:
            remove_partial_files(output)
        yield stage
        with _discarded_on_failure(stage):
            require_same_code(stage.other_deps)


def run_stage(main: Callable[..., None], **schemas: type[BaseModel]) -> None:
    """Run `main` on these sections of params.yaml, and record what its outputs were made from.

    It fails if any of that changes meanwhile. DVC looks at it only after a stage ends, so it
    would otherwise cache the old result under the new inputs, for good.
    """
    reuse_freed_memory()
    use_huge_pages()
    script = Path(inspect.getfile(inspect.unwrap(main)))
    with running(script) as stage, ExitStack() as once_written:
        sections = _read_sections(schemas)

        def files_read() -> list[Path]:
            return list(chain(stage.inputs(), *users_files(sections).values()))

        with unchanged(files_read, f"The input files of {stage.name}"):
            record = StageRecord.take(stage.name, sections, stage.inputs())
            main(*sections.values())
            once_written.enter_context(_discarded_on_failure(stage))
            record.write(stage.folder)
        for name, after in _read_sections(schemas).items():
            if after != sections[name]:
                raise QkovError(
                    f"params.yaml: {name} changed while its stage ran, so the result was not "
                    "kept. Run `dvc repro` again."
                )
