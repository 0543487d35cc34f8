"""The model of a command that needs no project."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from qkov.circuits.architecture import FACTORS
from qkov.runtime.errors import QkovError

if TYPE_CHECKING:
    from qkov.api import Circuits

USUAL_MODEL = "gpt2"
ModelOption = Annotated[
    str | None,
    Option(help=f"A hub id or a folder. By default this project's model, or else {USUAL_MODEL}."),
]


def open_model(name: str | None) -> "Circuits":
    from qkov.api import Circuits

    if name is None and FACTORS.is_dir():
        return Circuits()
    try:
        return Circuits.from_model(name or USUAL_MODEL)
    except QkovError as error:  # the loader's messages name the key of a project
        raise QkovError(str(error).replace("params.yaml: model.name", "--model")) from None
