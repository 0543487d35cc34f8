"""Rewrite the source files in each stage's `deps` in dvc.yaml, from the stage's imports.

DVC does not follow imports, and a file missing from a list would leave stale results unnoticed.
"""

import ast
from pathlib import Path

from ruamel.yaml import YAML

CODE = ("qkov/", "stages/")


def _files_of(module: str) -> list[Path]:
    """The module's file and those of the packages above it, if they are the project's."""
    parts = module.split(".")
    paths = [Path(*parts[: n + 1]) for n in range(len(parts))]
    files = [file for path in paths for file in (path / "__init__.py", path.with_suffix(".py"))]
    return [file for file in files if file.is_file()]


def _is_asset(file: Path, package: Path) -> bool:
    """HTML, CSS and JS belong to the nearest package above them."""
    owner = next((folder for folder in file.parents if (folder / "__init__.py").exists()), None)
    return file.suffix in (".html", ".css", ".js") and owner == package


def imported_files(module: str) -> list[str]:
    found: set[Path] = set()
    waiting = _files_of(module)
    while waiting:
        if (file := waiting.pop()) in found:
            continue
        found.add(file)
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                waiting += [path for name in node.names for path in _files_of(prefix + name.name)]
    packages = [file.parent for file in found if file.name == "__init__.py"]
    assets = [file for folder in packages for file in folder.rglob("*") if _is_asset(file, folder)]
    return sorted(file.as_posix() for file in [*found, *assets])


def main() -> None:
    yaml = YAML()
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.width = 100
    pipeline = yaml.load(Path("dvc.yaml"))
    for name, stage in pipeline["stages"].items():
        data = [dep for dep in stage["deps"] if not dep.startswith(CODE)]
        stage["deps"] = data + imported_files(f"stages.{name}")
    yaml.dump(pipeline, Path("dvc.yaml"))


if __name__ == "__main__":
    main()
