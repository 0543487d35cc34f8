"""A task in YAML: templates, filled in with words from lists.

A list is written out, or is a range of numbers. A set of answers may be a stretch of a list.
"""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Annotated, NamedTuple, Self

from pydantic import BeforeValidator, Field, StrictInt, model_validator

from qkov.circuits.chat import contents, rewritten
from qkov.circuits.vocabulary import quote
from qkov.inputs.tasks import COLUMNS, MOST_ROWS, Answer, Cells, Places, TaskLine, members
from qkov.inputs.text import MOST_CHARACTERS, read_text
from qkov.params.reading import MOST_YAML_CHARACTERS, did_you_mean, load_yaml, parse
from qkov.params.values import Section, Text, TextOrChat, describe, text
from qkov.runtime.errors import QkovError

RANGE = re.compile(r"(?P<first>[0-9]{1,9}) ?\.\. ?(?P<last>[0-9]{1,9})")
MOST_IN_RANGES = 100_000  # of all a file's ranges together
BOUNDS = ("after", "from", "before", "up_to")
SPARES = 10  # templates make this many times their rows, since a model may not spell them all
BRACES = re.compile(r"\{(?P<before>\{?)(?P<name>[^{}\n]+)\}(?P<after>\}?)")
NAME = re.compile(r"[^\W\d]+\d*")  # what can only be meant as a slot: {name} or {name2}
DIGITS = "0123456789"
MARK = "\ud800"  # half of a surrogate pair, which no template can hold


def _numbers(written: re.Match[str]) -> range:
    return range(int(written["first"]), int(written["last"]) + 1)


def _range_in(value: object) -> re.Match[str] | None:
    return RANGE.fullmatch(value) if isinstance(value, str) else None


def _words(value: object) -> list[str]:
    if written := _range_in(value):
        if not _numbers(written):
            raise ValueError(f"has {value}, but a range counts upwards. Swap its ends.")
        return [str(number).zfill(len(written["first"])) for number in _numbers(written)]
    if not isinstance(value, list) or not value:
        raise ValueError("must be a list of words, such as [Ann, Bob], or a range, such as 00..99.")
    return list(dict.fromkeys(map(text, value)))


def _with_short_ranges(lists: object) -> object:
    """Refuse ranges with too many numbers, before any of them is written out."""
    ranges = map(_range_in, lists.values() if isinstance(lists, dict) else ())
    total = sum(len(_numbers(written)) for written in ranges if written)
    if total > MOST_IN_RANGES:
        raise ValueError(
            f"has {total:,} numbers in ranges, but the limit is {MOST_IN_RANGES:,}. Shorten them."
        )
    return lists


WordLists = Annotated[
    dict[Text, Annotated[list[str], BeforeValidator(_words)]],
    BeforeValidator(_with_short_ranges),
]


@dataclass(frozen=True)
class Stretch:
    """A set of answers: `each`, with its slot filled by every word between the bounds in turn."""

    each: str
    bounds: dict[str, str]  # by the keys of BOUNDS


def read_stretch(mapping: dict[object, object]) -> Stretch:
    texts = {}
    for key, value in mapping.items():
        if key not in ("each", *BOUNDS):
            raise ValueError(f"has the key {key}. {did_you_mean(key, ('each', *BOUNDS))}")
        try:
            texts[str(key)] = text(value)
        except ValueError as error:
            raise ValueError(f"has the key {key}, which {error}") from None
    if "each" not in texts:
        raise ValueError('needs the key each, as in {each: " {month}", after: "{month}"}.')
    each = texts.pop("each")
    return Stretch(each, bounds=texts)


def within(words: list[str], bounds: dict[str, str]) -> list[str]:
    """The words between the bounds, in the list's own order. Each bound is one of the words."""
    start = 0
    stop = len(words)
    for key, word in bounds.items():
        cut = words.index(word) + (key in ("after", "up_to"))
        if key in ("after", "from"):
            start = max(start, cut)
        else:
            stop = min(stop, cut)
    return words[start:stop]


class Slot(NamedTuple):
    words: str  # the name of its list
    number: str  # slots of one list, such as {name1} and {name2}, get different words


class TooLong(Exception):
    """The lines have filled in to more than MOST_CHARACTERS."""


class Allowance:
    """Characters are counted before they are written out."""

    def __init__(self) -> None:
        self.left = MOST_CHARACTERS

    def spend(self, characters: int) -> None:
        self.left -= characters
        if self.left < 0:
            raise TooLong


def _answer(value: object) -> Answer | Stretch:
    if isinstance(value, dict):
        return read_stretch(value)
    return tuple(map(text, value)) if isinstance(value, list) else text(value)


def _ids(value: object) -> tuple[int, ...]:
    ids = []
    for token in value if isinstance(value, list) else [value]:
        if type(token) is not int:
            raise ValueError(f"has {describe(token)}, but must be a token's id, or a list of them.")
        ids.append(token)
    return tuple(ids)


class Template(Section):
    text: TextOrChat
    contrast: TextOrChat
    answer: Annotated[Answer | Stretch, BeforeValidator(_answer)] = ()
    versus: Annotated[Answer | Stretch, BeforeValidator(_answer)] = ()
    answer_id: Annotated[tuple[int, ...], BeforeValidator(_ids)] = ()
    versus_id: Annotated[tuple[int, ...], BeforeValidator(_ids)] = ()

    @model_validator(mode="after")
    def _has_both_answers(self) -> Self:
        for key in ("answer", "versus"):
            if bool(getattr(self, key)) == bool(getattr(self, f"{key}_id")):
                raise ValueError(f"must have either {key} or {key}_id.")
        return self

    @property
    def texts(self) -> list[str]:
        """The template's texts whose slots get one word for a row."""
        texts = [*contents(self.text), *contents(self.contrast)]
        for answer in (self.answer, self.versus):
            if isinstance(answer, Stretch):
                texts += answer.bounds.values()
            else:
                texts += map(str, members(answer))
        return texts


def _templates(value: object) -> list[object]:
    if not isinstance(value, list) or not value:
        raise ValueError(f"must be a list, whose items each have {', '.join(COLUMNS)}.")
    return value


class Templates(Section):
    rows: Annotated[StrictInt, Field(ge=1, le=MOST_ROWS)] = 16
    words: WordLists = {}
    templates: Annotated[list[Template], BeforeValidator(_templates)]

    def _slot(self, name: str) -> Slot | None:
        """A list's own name comes first, so that there can be lists place1 and place2."""
        for words in (name, name.rstrip(DIGITS)):
            if words in self.words:
                return Slot(words, name.removeprefix(words))
        return None

    def _slots(self, texts: list[str], place: str) -> list[Slot]:
        """Every use of a slot. Braces that seem meant as one, and are none, are a mistake."""
        slots = []
        for braces in BRACES.finditer("\n".join(texts)):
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

    def _set(
        self, stretch: Stretch, drawn: dict[Slot, str], allowance: Allowance, place: str
    ) -> tuple[str, ...]:
        slots = self._slots([stretch.each], place)
        if len(slots) != 1:
            raise QkovError(
                f"{place} has each: {quote(stretch.each):.100}, with {len(slots)} slots. Give it "
                'one, for the list to go through, as in " {month}".'
            )
        (slot,) = slots
        words = self.words[slot.words]
        bounds = {key: self._fill(bound, drawn) for key, bound in stretch.bounds.items()}
        for key, bound in bounds.items():
            if bound not in words:
                raise QkovError(
                    f"{place} has {key}: {quote(bound):.100}, which is not in words.{slot.words}. "
                    "A bound is a word of that list, or a slot for one, with nothing around it."
                )
        chosen = within(words, bounds)
        allowance.spend(len(chosen) * len(stretch.each) + sum(map(len, chosen)))
        start, end = self._fill(stretch.each, {slot: MARK}).split(MARK)
        return tuple(start + word + end for word in chosen)

    def _cells(
        self, template: Template, drawn: dict[Slot, str], allowance: Allowance, place: str
    ) -> Cells:
        def filling(answer: Answer | Stretch) -> Answer:
            if isinstance(answer, Stretch):
                return self._set(answer, drawn, allowance, place)
            if isinstance(answer, str):
                return self._fill(answer, drawn)
            return tuple(self._fill(str(member), drawn) for member in answer)

        return Cells(
            rewritten(template.text, partial(self._fill, drawn=drawn)),
            rewritten(template.contrast, partial(self._fill, drawn=drawn)),
            template.answer_id or filling(template.answer),
            template.versus_id or filling(template.versus),
        )

    def filled(self, file: Path) -> Iterator[TaskLine]:
        """Each template in turn, with the same random words every time."""
        generator = random.Random(0)
        allowance = Allowance()
        in_turn = islice(cycle(enumerate(self.templates, start=1)), self.rows * SPARES)
        for n_made, (number, template) in enumerate(in_turn):
            place = f"{file}: template {number}"
            slots = self._slots(template.texts, place)
            drawn = self._draw(set(slots), generator, place)
            try:
                allowance.spend(sum(map(len, template.texts)))
                allowance.spend(sum(len(drawn[slot]) for slot in slots))
                cells = self._cells(template, drawn, allowance, place)
            except TooLong:
                if n_made >= self.rows:
                    return  # with fewer spares
                raise QkovError(
                    f"{file} fills in to more than the limit of {MOST_CHARACTERS:,} characters. "
                    "Use fewer rows, shorter templates or smaller sets."
                ) from None
            if cells.answer and cells.versus:  # no month comes after December
                slot_ends = self._slot_ends("".join(contents(template.text)), drawn)
                yield TaskLine(number, cells, slot_ends)


def read_templates(file: Path) -> tuple[list[TaskLine], int]:
    """Distinct lines, with spares, and how many of them are wanted."""
    document = load_yaml(read_text(file, MOST_YAML_CHARACTERS), file)
    if not isinstance(document, dict):
        raise QkovError(f"{file} must be a mapping, with `words:` and `templates:`.")
    templates = parse(document, Templates, file)
    distinct = {line.cells: line for line in templates.filled(file)}
    if not distinct:
        raise QkovError(f"{file} makes no rows: each has an empty set. Widen the sets' bounds.")
    return list(distinct.values()), templates.rows
