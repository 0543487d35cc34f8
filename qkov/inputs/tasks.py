"""Tasks: rows from a table or from templates, and the tokens that a model makes of them."""

import random
import re
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator

from qkov.circuits.vocabulary import Vocabulary, quote
from qkov.inputs.sheets import Line, kind_of, read_columns
from qkov.inputs.text import MOST_CHARACTERS, read_text
from qkov.params.reading import MOST_YAML_CHARACTERS, load_yaml, parse
from qkov.params.values import Section, Text, text, whole
from qkov.runtime.errors import QkovError

COLUMNS = ("text", "contrast", "answer", "versus")
MOST_ROWS = 2000
SPARES = 10  # templates make this many times their rows, since a model may not spell them all
SLOT = re.compile(r"\{([^\W\d]+)(\d*)\}")  # {name} or {name2}

Slot = tuple[str, ...]  # SLOT's groups: a list's name, and any number
Problem = dict[str, str | bool]  # a row of patching/problems


class Task(NamedTuple):
    name: str
    file: str
    lines: list[Line]  # of COLUMNS
    wanted: int | None = None  # rows to take from templates, whose lines are numbered by template


class Row(NamedTuple):
    """A line of a task, as token ids."""

    text: list[int]
    contrast: list[int]
    answer: int
    versus: int

    @property
    def tail_length(self) -> int:
        """How many positions there are from the first token that differs to the end."""
        for position, (token, other) in enumerate(zip(self.text, self.contrast, strict=True)):
            if token != other:
                return len(self.text) - position
        return 1


class Template(Section):
    text: Text
    contrast: Text
    answer: Text
    versus: Text


def _words(value: object) -> list[str]:
    if not isinstance(value, list) or not value:
        raise ValueError("must be a list of words, such as [Ann, Bob].")
    return list(dict.fromkeys(map(text, value)))


def _templates(value: object) -> list[object]:
    if not isinstance(value, list) or not value:
        raise ValueError(f"must be a list, whose items each have {', '.join(COLUMNS)}.")
    return value


class Templates(Section):
    rows: Annotated[int, whole(1, MOST_ROWS)] = 16
    words: dict[Text, Annotated[list[str], BeforeValidator(_words)]] = {}
    templates: Annotated[list[Template], BeforeValidator(_templates)]

    def _draw(self, slots: set[Slot], generator: random.Random, place: str) -> dict[Slot, str]:
        """A word for each slot. Slots of one list, such as {name1} and {name2}, get two words."""
        drawn: dict[Slot, str] = {}
        for name in sorted({name for name, _ in slots}):
            list_slots = sorted(slot for slot in slots if slot[0] == name)
            words = self.words.get(name, [])
            if len(words) < len(list_slots):
                raise QkovError(
                    f"{place} takes {len(list_slots)} from words.{name}, which has {len(words)}. "
                    "Add words to that list."
                )
            drawn.update(zip(list_slots, generator.sample(words, len(list_slots)), strict=True))
        return drawn

    def filled(self, file: Path) -> Iterator[Line]:
        """Each template in turn, with the same random words every time."""
        generator = random.Random(0)
        size = 0
        in_turn = cycle(enumerate(self.templates, start=1))
        for number, template in islice(in_turn, self.rows * SPARES):
            cells = list(template.model_dump().values())
            slots = SLOT.findall("\n".join(cells))
            drawn = self._draw(set(slots), generator, place=f"{file}: template {number}")
            size += sum(map(len, cells)) + sum(len(drawn[slot]) for slot in slots)
            if size > MOST_CHARACTERS:
                raise QkovError(
                    f"{file} fills in to more than the limit of {MOST_CHARACTERS:,} characters. "
                    "Use fewer rows, or shorter templates."
                )
            yield Line(number, [_fill(cell, drawn) for cell in cells])


def _fill(cell: str, words: dict[Slot, str]) -> str:
    return SLOT.sub(lambda slot: words[slot.groups()], cell)


def _read_templates(name: str, file: Path) -> Task:
    document = load_yaml(read_text(file, MOST_YAML_CHARACTERS), file)
    if not isinstance(document, dict):
        raise QkovError(f"{file} must be a mapping, with `words:` and `templates:`.")
    templates = parse(document, Templates, file)
    distinct = {tuple(line.cells): line for line in templates.filled(file)}
    return Task(name, file.as_posix(), list(distinct.values()), wanted=templates.rows)


def read_task(name: str, file: Path) -> Task:
    if kind_of(file) in (".yaml", ".yml"):
        return _read_templates(name, file)
    lines = read_columns(file, COLUMNS, MOST_ROWS)
    if not 1 <= len(lines) <= MOST_ROWS:
        raise QkovError(
            f"{file} has {len(lines):,} rows, but a task has from 1 to {MOST_ROWS:,}. "
            f"{'Give a sample of them' if lines else 'Add some below the header'}."
        )
    return Task(name, file.as_posix(), lines)


def encode_row(cells: list[str], vocabulary: Vocabulary, context: int) -> Row:
    def shown(ids: list[int]) -> str:
        return " ".join(quote(vocabulary.labels[token]) for token in ids)

    empty = [name for name, cell in zip(COLUMNS, cells, strict=True) if not cell]
    if empty:
        raise QkovError(f"{' and '.join(empty)} is empty, in {cells}. Fill it in.")
    typed = dict(zip(COLUMNS, cells, strict=True))
    text_ids = vocabulary.prompt(typed["text"], context, "text")
    contrast_ids = vocabulary.prompt(typed["contrast"], context, "contrast")
    answer_ids = vocabulary.pieces(typed["answer"])
    versus_ids = vocabulary.pieces(typed["versus"])
    if len(text_ids) != len(contrast_ids):
        after_bos = len(vocabulary.start)
        text_ids = text_ids[after_bos:]
        contrast_ids = contrast_ids[after_bos:]
        raise QkovError(
            f"text has {len(text_ids)} tokens ({shown(text_ids)}), and contrast has "
            f"{len(contrast_ids)} ({shown(contrast_ids)}). Choose words that make them equal."
        )
    if answer_ids[0] == versus_ids[0]:
        raise QkovError(
            f"answer ({shown(answer_ids)}) and versus ({shown(versus_ids)}) begin with the same "
            "token. Move what they share to the end of both texts."
        )
    return Row(text_ids, contrast_ids, answer_ids[0], versus_ids[0])


def _missing_space_hint(cells: list[str], vocabulary: Vocabulary) -> str:
    """For an answer that runs on from the text's last word, and is one token with a space."""
    prompt, _, answer, versus = cells
    for word in (answer, versus):
        runs_on = prompt[-1].isalnum() and word[0].isalnum()
        if runs_on and len(vocabulary.pieces(f" {word}")) == 1:
            return f"{quote(word)} is taken as typed. Did you mean {quote(' ' + word)}?"
    return ""


def encode_task(
    task: Task, vocabulary: Vocabulary, context: int
) -> tuple[list[Row], list[Problem]]:
    """The rows that the model can run, and what is wrong or doubtful in the task."""
    rows: list[Row] = []
    problems: list[Problem] = []
    for number, cells in task.lines:
        if len(rows) == task.wanted:
            break
        try:
            rows.append(encode_row(cells, vocabulary, context))
            message = _missing_space_hint(cells, vocabulary)
            left_out = False
        except QkovError as error:
            message = str(error)
            left_out = True
        if message:
            place = f"{task.file}, {'template' if task.wanted else 'line'} {number}"
            problems.append(
                {"task": task.name, "place": place, "problem": message, "left_out": left_out}
            )
    if task.wanted:  # one example for each template is enough
        examples = {(problem["place"], problem["left_out"]): problem for problem in problems}
        problems = list(examples.values())
    return rows, problems
