"""What dvc.yaml says that a stage reads and writes, so that no script says it a second time."""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML

from qkov.runtime.errors import QkovError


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
