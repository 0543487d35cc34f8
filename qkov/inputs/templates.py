"""A task in YAML: templates, filled in with words from lists."""

import random
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Annotated, NamedTuple, Self

from pydantic import BeforeValidator, model_validator

from qkov.inputs.tasks import COLUMNS, MOST_ROWS, Answer, Cells, Places, TaskLine
from qkov.inputs.text import MOST_CHARACTERS, read_text
from qkov.params.reading import MOST_YAML_CHARACTERS, load_yaml, parse
from qkov.params.values import Section, Text, describe, text, whole
from qkov.runtime.errors import QkovError

SPARES = 10  # templates make this many times their rows, since a model may not spell them all
BRACES = re.compile(r"\{(?P<before>\{?)(?P<name>[^{}\n]+)\}(?P<after>\}?)")
NAME = re.compile(r"[^\W\d]+\d*")  # what can only be meant as a slot: {name} or {name2}
DIGITS = "0123456789"


class Slot(NamedTuple):
    words: str  # the name of its list
    number: str  # slots of one list, such as {name1} and {name2}, get different words


def _answer(value: object) -> Answer:
    return tuple(map(text, value)) if isinstance(value, list) else text(value)


def _ids(value: object) -> tuple[int, ...]:
    ids = []
    for token in value if isinstance(value, list) else [value]:
        if type(token) is not int:
            raise ValueError(f"has {describe(token)}, but must be a token's id, or a list of them.")
        ids.append(token)
    return tuple(ids)


class Template(Section):
    text: Text
    contrast: Text
    answer: Annotated[Answer, BeforeValidator(_answer)] = ()
    versus: Annotated[Answer, BeforeValidator(_answer)] = ()
    answer_id: Annotated[tuple[int, ...], BeforeValidator(_ids)] = ()
    versus_id: Annotated[tuple[int, ...], BeforeValidator(_ids)] = ()

    @model_validator(mode="after")
    def _has_both_answers(self) -> Self:
        for key in ("answer", "versus"):
            if bool(getattr(self, key)) == bool(getattr(self, f"{key}_id")):
                raise ValueError(f"must have either {key} or {key}_id.")
        return self

    @property
    def cells(self) -> Cells:
        answer = self.answer or self.answer_id
        versus = self.versus or self.versus_id
        return Cells(self.text, self.contrast, answer, versus)


def _words(value: object) -> list[str]:
    if not isinstance(value, list) or not value:
        raise ValueError("must be a list of words, such as [Ann, Bob].")
    return list(dict.fromkeys(map(text, value)))


def _templates(value: object) -> list[object]:
    if not isinstance(value, list) or not value:
        raise ValueError(f"must be a list, whose items each have {', '.join(COLUMNS)}.")
    return value


def _rewritten(cells: Cells, rewrite: Callable[[str], str]) -> Cells:
    def in_answer(answer: Answer) -> Answer:
        if isinstance(answer, str):
            return rewrite(answer)
        return tuple(rewrite(member) if isinstance(member, str) else member for member in answer)

    return Cells(
        rewrite(cells.text),
        rewrite(cells.contrast),
        in_answer(cells.answer),
        in_answer(cells.versus),
    )


class Templates(Section):
    rows: Annotated[int, whole(1, MOST_ROWS)] = 16
    words: dict[Text, Annotated[list[str], BeforeValidator(_words)]] = {}
    templates: Annotated[list[Template], BeforeValidator(_templates)]

    def _slot(self, name: str) -> Slot | None:
        """A list's own name comes first, so that there can be lists place1 and place2."""
        for words in (name, name.rstrip(DIGITS)):
            if words in self.words:
                return Slot(words, name.removeprefix(words))
        return None

    def _slots(self, cells: Cells, place: str) -> list[Slot]:
        """Every use of one. Braces that seem meant as a slot, and are none, are a mistake."""
        slots = []
        for braces in BRACES.finditer("\n".join(cells.texts)):
            name = braces["name"]
            is_doubled = braces["before"] and braces["after"]
            if slot := self._slot(name):
                slots.append(slot)
            elif self._slot(name.strip()):
                raise QkovError(f"{place} has spaces in {{{name}}}. Write {{{name.strip()}}}.")
            elif NAME.fullmatch(name) and not is_doubled:
                raise QkovError(
                    f"{place} has {{{name}}}, but there is no list words.{name.rstrip(DIGITS)}. "
                    "Add it, or write {{" + name + "}} for the braces themselves."
                )
        return slots

    def _draw(self, slots: set[Slot], generator: random.Random, place: str) -> dict[Slot, str]:
        drawn: dict[Slot, str] = {}
        for name in sorted({slot.words for slot in slots}):
            list_slots = sorted(slot for slot in slots if slot.words == name)
            words = self.words[name]
            if len(words) < len(list_slots):
                raise QkovError(
                    f"{place} takes {len(list_slots)} from words.{name}, which has {len(words)}. "
                    "Add words to that list."
                )
            drawn.update(zip(list_slots, generator.sample(words, len(list_slots)), strict=True))
        return drawn

    def _fill(self, cell: str, drawn: dict[Slot, str]) -> str:
        def filling(braces: re.Match[str]) -> str:
            if slot := self._slot(braces["name"]):
                return braces["before"] + drawn[slot] + braces["after"]
            is_escape = braces["before"] and braces["after"] and NAME.fullmatch(braces["name"])
            return braces[0][1:-1] if is_escape else braces[0]

        return BRACES.sub(filling, cell)

    def _slot_ends(self, cell: str, drawn: dict[Slot, str]) -> Places:
        """Where the first use of each slot ends, once the cell is filled in."""
        ends: dict[str, int] = {}
        growth = 0
        for braces in BRACES.finditer(cell):
            growth += len(self._fill(braces[0], drawn)) - len(braces[0])
            if self._slot(braces["name"]):
                ends.setdefault(braces["name"], braces.start("after") + growth)
        return tuple(ends.items())

    def filled(self, file: Path) -> Iterator[TaskLine]:
        """Each template in turn, with the same random words every time."""
        generator = random.Random(0)
        size = 0
        in_turn = islice(cycle(enumerate(self.templates, start=1)), self.rows * SPARES)
        for n_made, (number, template) in enumerate(in_turn):
            place = f"{file}: template {number}"
            slots = self._slots(template.cells, place)
            drawn = self._draw(set(slots), generator, place)
            size += sum(map(len, template.cells.texts)) + sum(len(drawn[slot]) for slot in slots)
            if size > MOST_CHARACTERS and n_made >= self.rows:
                return  # with fewer spares
            if size > MOST_CHARACTERS:
                raise QkovError(
                    f"{file} fills in to more than the limit of {MOST_CHARACTERS:,} characters. "
                    "Use fewer rows, or shorter templates."
                )
            cells = _rewritten(template.cells, partial(self._fill, drawn=drawn))
            yield TaskLine(number, cells, self._slot_ends(template.text, drawn))


def read_templates(file: Path) -> tuple[list[TaskLine], int]:
    """Distinct lines, with spares, and how many of them are wanted."""
    document = load_yaml(read_text(file, MOST_YAML_CHARACTERS), file)
    if not isinstance(document, dict):
        raise QkovError(f"{file} must be a mapping, with `words:` and `templates:`.")
    templates = parse(document, Templates, file)
    distinct = {line.cells: line for line in templates.filled(file)}
    return list(distinct.values()), templates.rows
