"""The model of a command that needs no project."""

import sys
from contextlib import chdir, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from qkov.analyses.factor.params import FactorParams
from qkov.circuits.architecture import FACTORS, Architecture
from qkov.models.fetch.params import ModelParams
from qkov.params.reading import PARAMS, parse_section, read_yaml
from qkov.runtime.errors import QkovError

if TYPE_CHECKING:
    from qkov.api import Circuits

USUAL_MODEL = "gpt2"
FACTORED = FACTORS / "weights.json"
PROJECT_SIGNS = (FACTORED, Path("stages/factor.py"))  # any DVC project has a params.yaml
ModelOption = Annotated[
    str | None,
    Option(help=f"A hub id or a folder. By default this project's model, or else {USUAL_MODEL}."),
]
RevisionOption = Annotated[
    str | None, Option(help="A branch, tag or commit of --model on the hub. By default main.")
]


def _enclosing_project() -> Path | None:
    for folder in (Path.cwd(), *Path.cwd().parents):
        if any((folder / sign).is_file() for sign in PROJECT_SIGNS):
            return folder
    return None


def _is_factored(model: ModelParams) -> bool:
    """Whether the project in the current folder holds the factors of this model."""
    if not FACTORED.is_file():
        return False
    source = Architecture.load().source
    return all(source.get(key, value) == value for key, value in model.recorded().items())


def _from_cache(name: str, revision: str, embedding: str = "auto") -> "Circuits":
    """It says what the model needs, before any download."""
    from qkov.api import Circuits
    from qkov.commands.workspace.estimate import before_download

    with suppress(QkovError):  # opening it says what is wrong
        if needs := before_download(name, revision):
            print(needs, file=sys.stderr, flush=True)
    return Circuits.from_model(name, revision, embedding)


def _project_model() -> "Circuits":
    """The one that params.yaml names. Until `factor` has run for it, the user's cache serves."""
    from qkov.api import Circuits

    if FACTORED.is_file() and not PARAMS.exists():
        return Circuits()
    document = read_yaml()
    model = parse_section(document, "model", ModelParams)
    if _is_factored(model):
        return Circuits()
    embedding = parse_section(document, "factor", FactorParams).embedding
    return _from_cache(model.name, model.revision, embedding)


def open_model(name: str | None, revision: str | None = None) -> "Circuits":
    if revision and (name is None or Path(name).expanduser().is_dir()):
        raise QkovError("--revision goes with a model on the hub. Give its id as --model.")
    if name is None and (project := _enclosing_project()):
        with chdir(project):  # where the paths in params.yaml start
            return _project_model()
    try:
        return _from_cache(name or USUAL_MODEL, revision or "main")
    except QkovError as error:  # the loader's messages name the key of a project
        said = str(error).replace("params.yaml: model.name", "--model")
        raise QkovError(said.replace("params.yaml: model.revision", "--revision")) from None
