"""The project's files that a module imports, which DVC cannot work out for itself."""

import ast
from functools import cache

from tests.made_models import ROOT


def has_code(file):
    """A package's bare docstring changes no result, and nor do the collector's settings."""
    if file.match("stages/__init__.py"):
        return False
    if file.name != "__init__.py":
        return True
    return not all(isinstance(node, ast.Expr) for node in ast.parse(file.read_bytes()).body)


def _files_of(module):
    parts = module.split(".")
    paths = [ROOT.joinpath(*parts[: n + 1]) for n in range(len(parts))]
    files = [file for path in paths for file in (path / "__init__.py", path.with_suffix(".py"))]
    return [file for file in files if file.is_file()]


@cache
def _imported_by(file):
    tree = ast.parse(file.read_bytes())
    files = []
    # A circuit imports the kernels only if it is scanned, which running the stages shows.
    for node in tree.body if file.name == "circuit.py" else ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            files += [path for name in node.names for path in _files_of(prefix + name.name)]
    return files


def imported_files(module):
    found, waiting = set(), _files_of(module)
    while waiting:
        if (file := waiting.pop()) in found:
            continue
        if file.name == "freshness.py":  # it can stop a stage, and changes nothing that one writes
            continue
        found.add(file)
        waiting += _imported_by(file)
    return sorted(filter(has_code, found))
