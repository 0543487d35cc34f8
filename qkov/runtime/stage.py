"""What every stage does first and last.

What it reads and writes comes from dvc.yaml, so that no script says it a second time.
"""

import inspect
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel
from ruamel.yaml import YAML

from qkov.params.reading import parse_section, read_yaml
from qkov.runtime.errors import QkovError, plain_errors
from qkov.runtime.memory import reuse_freed_memory, use_huge_pages
from qkov.store.atomic import remove_partial_files
from qkov.store.code import require_same_code
from qkov.store.digest import unchanged
from qkov.store.record import StageRecord, users_files


class Stage(NamedTuple):
    name: str
    data_deps: list[Path]  # earlier stages' outputs: folders, or single files of them
    other_deps: list[Path]  # its code above all
    outputs: list[Path]

    @property
    def folder(self) -> Path:
        """Of its own outputs."""
        return self.outputs[0]

    def inputs(self) -> list[Path]:
        """The files of its data deps that are there, less hidden ones such as .DS_Store."""
        paths = [path for dep in self.data_deps for path in (dep, *dep.rglob("[!.]*"))]
        return sorted(path for path in paths if path.is_file())


@cache
def _stages(pipeline: Path) -> dict[str, Any]:
    stages: dict[str, Any] = YAML(typ="safe").load(pipeline)["stages"]
    return stages


def outputs_of(entry: dict[str, Any]) -> list[str]:
    """The paths that an entry of dvc.yaml writes to."""
    paths = []
    for kind in ("outs", "metrics", "plots"):
        for output in entry.get(kind, []):
            # One with options is written {path: options}.
            paths += [output] if isinstance(output, str) else list(output)
    return paths


def stage_of(script: Path) -> Stage:
    """From the dvc.yaml beside the script's folder: the working directory may have none."""
    pipeline = script.absolute().parents[1] / "dvc.yaml"
    entry = _stages(pipeline).get(script.stem)
    if entry is None:
        raise QkovError(f"{pipeline} has no stage {script.stem}. Add it there.")
    data_deps = [Path(dep) for dep in entry["deps"] if dep.startswith("data/")]
    other_deps = [pipeline.parent / dep for dep in entry["deps"] if not dep.startswith("data/")]
    return Stage(script.stem, data_deps, other_deps, list(map(Path, outputs_of(entry))))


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
