"""Tasks: rows from a table or from templates, and the tokens that a model makes of them."""

import random
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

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
SLOT = re.compile(r"\{([^\W\d]+)(\d*)\}")


class Task(NamedTuple):
    name: str
    file: str
    lines: list[Line]  # of COLUMNS
    wanted: int | None = None  # for templates, whose lines are numbered by template


class Row(NamedTuple):
    text: list[int]
    contrast: list[int]
    answer: int
    versus: int

    @property
    def changed(self) -> int:
        """How many positions there are from the first token that differs to the end."""
        same = [a == b for a, b in zip(self.text, self.contrast, strict=True)]
        return len(same) - same.index(False) if False in same else 1


class Template(Section):
    text: Text
    contrast: Text
    answer: Text
    versus: Text


def _words(value: Any) -> list[str]:
    if not isinstance(value, list) or not value:
        raise ValueError("must be a list of words, such as [Ann, Bob].")
    return list(dict.fromkeys(map(text, value)))


def _templates(value: Any) -> Any:
    if not isinstance(value, list) or not value:
        raise ValueError(f"must be a list, whose items each have {', '.join(COLUMNS)}.")
    return value


class Templates(Section):
    rows: Annotated[int, whole(1, MOST_ROWS)] = 16
    words: dict[Text, Annotated[list[str], BeforeValidator(_words)]] = {}
    templates: Annotated[list[Template], BeforeValidator(_templates)]

    def filled(self, file: Path) -> Iterator[Line]:
        """Seeded. {name} is a word from that list, and {name1} and {name2} are two that differ."""
        generator, size = random.Random(0), 0
        for n in range(self.rows * SPARES):
            number = n % len(self.templates)
            parts = list(self.templates[number].model_dump().values())
            chosen: dict[tuple[str, ...], str] = {}
            slots = sorted({*SLOT.findall("\n".join(parts))})
            for name in sorted({name for name, _ in slots}):
                own, words = [slot for slot in slots if slot[0] == name], self.words.get(name, [])
                if len(words) < len(own):
                    raise QkovError(
                        f"{file}: template {number + 1} takes {len(own)} from words.{name}, which "
                        f"has {len(words)}. Add words to that list."
                    )
                chosen |= dict(zip(own, generator.sample(words, len(own)), strict=True))
            used = SLOT.findall("\n".join(parts))
            size += sum(map(len, parts)) + sum(len(chosen[slot]) for slot in used)
            if size > MOST_CHARACTERS:
                raise QkovError(
                    f"{file} fills in to more than the limit of {MOST_CHARACTERS:,} characters. "
                    "Use fewer rows, or shorter templates."
                )
            yield Line(number + 1, [SLOT.sub(lambda x, c=chosen: c[x.groups()], p) for p in parts])  # type: ignore[misc]


def read_task(name: str, file: Path) -> Task:
    if kind_of(file) in (".yaml", ".yml"):
        document = load_yaml(read_text(file, MOST_YAML_CHARACTERS), file)
        if not isinstance(document, dict):
            raise QkovError(f"{file} must be a mapping, with `words:` and `templates:`.")
        templates = parse(document, Templates, file)
        distinct = {tuple(line.cells): line for line in templates.filled(file)}
        return Task(name, file.as_posix(), list(distinct.values()), templates.rows)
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

    if empty := [name for name, cell in zip(COLUMNS, cells, strict=True) if not cell]:
        raise QkovError(f"{' and '.join(empty)} is empty, in {cells}. Fill it in.")
    one, other = (vocabulary.prompt(cells[n], context, COLUMNS[n]) for n in (0, 1))
    answer, versus = map(vocabulary.pieces, cells[2:])
    if len(one) != len(other):
        first = len(vocabulary.start)
        raise QkovError(
            f"text has {len(one) - first} tokens ({shown(one[first:])}), and contrast has "
            f"{len(other) - first} ({shown(other[first:])}). Choose words that make them equal."
        )
    if answer[0] == versus[0]:
        raise QkovError(
            f"answer ({shown(answer)}) and versus ({shown(versus)}) begin with the same token. "
            "Move what they share to the end of both texts."
        )
    return Row(one, other, answer[0], versus[0])


def _lacks_space(cells: list[str], vocabulary: Vocabulary) -> str:
    words = [word for word in cells[2:] if word[0].isalnum() and cells[0][-1].isalnum()]
    whole_words = [word for word in words if len(vocabulary.pieces(f" {word}")) == 1]
    if not whole_words:
        return ""
    return f"{quote(whole_words[0])} is taken as typed. Did you mean {quote(' ' + whole_words[0])}?"


def encode_task(
    task: Task, vocabulary: Vocabulary, context: int
) -> tuple[list[Row], list[dict[str, Any]]]:
    """The rows that the model can run, and rows of patching/problems."""
    rows: list[Row] = []
    problems = []
    for number, cells in task.lines:
        if len(rows) == task.wanted:
            break
        try:
            rows.append(encode_row(cells, vocabulary, context))
            problem, left_out = _lacks_space(cells, vocabulary), False
        except QkovError as error:
            problem, left_out = str(error), True
        if problem:
            place = f"{task.file}, {'template' if task.wanted else 'line'} {number}"
            problems.append({"place": place, "problem": problem, "left_out": left_out})
    if task.wanted:  # one example for each template is enough
        problems = list({(x["place"], x["left_out"]): x for x in problems}.values())
    return rows, [{"task": task.name} | problem for problem in problems]
