"""What a release stored and what it offered, kept for later ones to be tested against.

`python -m tests.releases tests/data/format-N` records the present one. Never change an old record.
"""

import inspect
import json
import shutil
import sys
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
from typer.main import get_command

from qkov import api
from qkov.commands.comparing.document import flatten
from qkov.commands.main import app
from qkov.commands.workspace import install
from qkov.models.train.recipe import Recipe
from qkov.models.train.run import train
from qkov.params.reading import read_yaml
from tests.projects import STAGES, run_stages

RECIPE = Recipe(layers=2, steps=60, vocab=300, d_model=16, heads=2, d_head=8, context=64, batch=8)
SETTINGS = {
    "corpus.run_tokens": 1536,
    "describe.sampled_tokens": 0,
    "describe.examples": 2,
    "tables.sources": 20,
    "tables.top_k": 3,
    "tables.notable": 5,
    "eigen.tokens": "all",
    "eigen.random_heads": 2,
}
# The lines of interface.txt that start so were in no manual, or are the breaks in CHANGELOG.md.
UNDOCUMENTED = ("metric max_k_composition", "metric notable_copying")
BREAKS = (
    "parameter patching.circuit_heads",
    "metric kept.",
    "metric kept_empty.",
    "column data/patching/summary.parquet kept ",
    "column data/patching/summary.parquet kept_empty ",
    "column data/patching/heads.parquet in_circuit ",
    "column data/patching/edges.parquet in_circuit ",
)


def promised(stored):
    """The names that a stored release's manual or --help showed, less the breaks."""
    lines = (stored / "interface.txt").read_text("utf-8").splitlines()
    return {line for line in lines if not line.startswith(UNDOCUMENTED + BREAKS)}


def _commands():
    for name, command in get_command(app).commands.items():
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        yield from (f"argument {name} {n} {p.name}" for n, p in enumerate(arguments))
        for option in (p for p in command.params if p not in arguments):
            yield from (f"flag {name} {flag}" for flag in (*option.opts, *option.secondary_opts))


def _python():
    yield from (f"python {name}" for name in api.__all__)
    classes = (api.Circuits, api.Circuit)
    members = [(cls, *x) for cls in classes for x in inspect.getmembers(cls, inspect.isroutine)]
    for cls, name, method in members:
        if (cls, name) == (api.Circuits, "__init__") or not name.startswith("_"):
            for n, p in enumerate(inspect.signature(method).parameters.values()):
                place = "*" if p.kind is p.KEYWORD_ONLY else n
                yield f"python {cls.__name__}.{name} {place} {p.replace(annotation=p.empty)}"


def interface(project):
    """A line for each name that a user's program may rely on. The project must have been run."""
    lines = {*_commands(), *_python(), *(f"stage {name}" for name in STAGES)}
    lines |= {f"parameter {key}" for key in flatten(read_yaml(project / "params.yaml"))}
    metrics = json.loads((project / "reports/metrics/summary.json").read_bytes())
    lines |= {f"metric {key}" for key in flatten(metrics)}
    for file in (project / "data").rglob("*.parquet"):
        name = file.relative_to(project).as_posix()
        lines |= {f"column {name} {field.name} {field.type}" for field in pq.read_schema(file)}
    return lines


def record(target):
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary) / "work"
        install.create(work, None)
        train(work / "data/corpus", work / "models/mine", RECIPE, 0, lambda *_: None)
        run_stages(work, changes=SETTINGS | {"model.name": "models/mine"})
        target.mkdir()
        for name in ("params.yaml", install.MANIFEST):
            shutil.copy(work / name, target)
        shutil.copytree(work / "models/mine", target / "models/mine")
        shutil.copytree(work / "data", target / "data", ignore=shutil.ignore_patterns("corpus"))
        (target / "interface.txt").write_text("\n".join([*sorted(interface(work)), ""]), "utf-8")


if __name__ == "__main__":
    record(Path(sys.argv[1]))
