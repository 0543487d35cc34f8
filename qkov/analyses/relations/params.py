from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, StrictBool

from qkov.inputs.pairs import read_pairs
from qkov.inputs.sheets import MOST_COLUMNS, named_files
from qkov.inputs.text import note
from qkov.params.values import Auto, Section, Share, Text, describe, text
from qkov.runtime.errors import QkovError

KEY = "params.yaml: relations.path"
ACCURACY = 0.75


def _column(value: object) -> str | int:
    if isinstance(value, str):
        return text(value)
    if type(value) is not int or not 1 <= value <= MOST_COLUMNS:
        raise ValueError(f"has {describe(value)}, but must be a heading, or a number from 1.")
    return value


class PairColumns(Section):
    """They count in the files that have both."""

    source: Annotated[str | int, BeforeValidator(_column)]
    output: Annotated[str | int, BeforeValidator(_column)]


class RelationsParams(Section):
    path: Text
    header: StrictBool | Auto
    columns: PairColumns | None
    accuracy: Share

    def files(self) -> list[Path]:
        return list(named_files(Path(self.path), KEY).values())

    def relations(self) -> dict[str, list[tuple[str, str]]]:
        header = None if self.header == "auto" else self.header
        choice = (self.columns.source, self.columns.output) if self.columns else None
        relations = {}
        is_choice_used = False
        for name, path in named_files(Path(self.path), KEY).items():
            file = read_pairs(path, header, choice)
            if file.header not in (None, ("source", "output"), choice):
                note(f"{path}: the pairs are read from the columns headed {file.header}.")
            is_choice_used |= file.has_chosen_columns
            relations[name] = file.pairs
        if choice and not is_choice_used:
            raise QkovError(
                f"params.yaml: relations.columns names {choice}, but no file in {self.path} has "
                "both. Correct them, or set the key to null."
            )
        return relations
