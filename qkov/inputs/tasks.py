"""A task's lines, and the tokens that a model makes of them."""

from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from qkov.circuits.chat import Chat, contents, continued_text
from qkov.circuits.vocabulary import Vocabulary, quote
from qkov.inputs.lines import place
from qkov.runtime.errors import QkovError

MOST_ROWS = 2000

Member = str | int  # text, whose first token counts, or a token's id
Answer = str | tuple[Member, ...]  # one text, or a set
Places = tuple[tuple[str, int], ...]  # a number for each of a template's slots, such as name1
Message = tuple[int, str, bool]  # a line's number, its problem or "", and whether it is left out
Problem = dict[str, str | bool]  # a row of patching/problems


class Cells(NamedTuple):
    text: str | Chat
    contrast: str | Chat
    answer: Answer
    versus: Answer

    @property
    def texts(self) -> list[str]:
        """All the text in the cells, apart from ids."""
        answers = (*members(self.answer), *members(self.versus))
        words = [member for member in answers if isinstance(member, str)]
        return [*contents(self.text), *contents(self.contrast), *words]


COLUMNS = Cells._fields


class TaskLine(NamedTuple):
    number: int
    cells: Cells
    slot_ends: Places = ()  # the characters of the text, up to the end of each slot's first use


class Task(NamedTuple):
    name: str
    file: str
    lines: list[TaskLine]
    wanted: int | None = None  # rows to take from templates, whose lines are numbered by template
    headings: tuple[str, ...] = ()  # of the table's columns that were read


class Row(NamedTuple):
    """A line of a task, as token ids. `answer` and `versus` are sets, with no token in common."""

    text: list[int]
    contrast: list[int]
    answer: list[int]
    versus: list[int]
    slots: Places = ()  # the position in `text` of the last token of each slot's first use

    @property
    def tail_length(self) -> int:
        """How many positions there are from the first token that differs to the end."""
        for position, (token, other) in enumerate(zip(self.text, self.contrast, strict=True)):
            if token != other:
                return len(self.text) - position
        return 1


def members(answer: Answer) -> tuple[Member, ...]:
    return (answer,) if isinstance(answer, str) else answer


def _shown(ids: list[int], vocabulary: Vocabulary) -> str:
    return " ".join(quote(vocabulary.labels[token]) for token in ids)


def _spellings(answer: Answer, column: str, vocabulary: Vocabulary) -> dict[int, list[int]]:
    """Each member's tokens, by the first of them."""
    spellings: dict[int, list[int]] = {}
    for member in members(answer):
        if isinstance(member, int) and not 0 <= member < vocabulary.size:
            raise QkovError(
                f"{column} has the id {member}, but this model's are from 0 to "
                f"{vocabulary.size - 1:,}. Give ids that were made for it, or give text."
            )
        ids = [member] if isinstance(member, int) else vocabulary.pieces(member)
        spellings.setdefault(ids[0], ids)
    return spellings


def _same_start(answer: list[int], versus: list[int], vocabulary: Vocabulary) -> QkovError:
    alike = takewhile(lambda pair: pair[0] == pair[1], zip(answer, versus, strict=False))
    shared = [token for token, _ in alike]
    if shared in (answer, versus):
        fix = "Choose answers that differ in it."
    elif vocabulary.splits_a_character(shared):
        fix = "They differ only within a character. Choose answers whose first tokens differ."
    else:
        fix = "Move what they share to the end of both texts."
    return QkovError(
        f"answer ({_shown(answer, vocabulary)}) and versus ({_shown(versus, vocabulary)}) begin "
        f"with the same token. {fix}"
    )


def encode_row(cells: Cells, vocabulary: Vocabulary, context: int) -> Row:
    empty = [name for name, cell in zip(COLUMNS, cells, strict=True) if not cell]
    if empty:
        raise QkovError(f"{' and '.join(empty)} is empty, in {list(cells)!s:.300}. Fill it in.")
    text, contrast, answer, versus = cells
    text_ids = vocabulary.prompt(text, context, "text")
    contrast_ids = vocabulary.prompt(contrast, context, "contrast")
    if len(text_ids) != len(contrast_ids):
        after_bos = len(vocabulary.start)
        own, other = text_ids[after_bos:], contrast_ids[after_bos:]
        raise QkovError(
            f"text has {len(own)} tokens ({_shown(own, vocabulary)}), and contrast has "
            f"{len(other)} ({_shown(other, vocabulary)}). Choose words that make them equal."
        )
    answers = _spellings(answer, "answer", vocabulary)
    rivals = _spellings(versus, "versus", vocabulary)
    for token in answers:
        if token in rivals:
            raise _same_start(answers[token], rivals[token], vocabulary)
    return Row(text_ids, contrast_ids, list(answers), list(rivals))


def _slot_positions(line: TaskLine, length: int, vocabulary: Vocabulary) -> Places:
    """Each slot's position, counted back from the row's end, since BOS may have been added."""
    if not line.slot_ends:
        return ()
    text, ends = line.cells.text, dict(line.slot_ends)
    if not isinstance(text, str):
        template = vocabulary.required_template("text")
        ends = {name: template.place_of(text, end) for name, end in ends.items()}
        text = template.text_of(text)
    spans = vocabulary.tokenizer.encode(text, add_special_tokens=False).offsets
    positions = []
    for name, end in ends.items():
        n_later = sum(start >= end for start, _ in spans)
        positions.append((name, max(0, length - 1 - n_later)))
    return tuple(positions)


# Answers that may not be as meant


def _words(cells: Cells) -> Iterator[tuple[str, str]]:
    """The answers that are given as text, each after its column."""
    for column, answer in (("answer", cells.answer), ("versus", cells.versus)):
        yield from ((column, word) for word in members(answer) if isinstance(word, str) and word)


def _may_be_id(word: str, text: str, vocabulary: Vocabulary) -> bool:
    """A number straight after a word, or one that is only scored in part."""
    is_number = word.isdecimal() and len(word) <= len(str(vocabulary.size))
    if not is_number or int(word) >= vocabulary.size or text[-1:].isdigit():
        return False
    return text[-1:].isalpha() or len(vocabulary.pieces(word)) > 1


def _warning(cells: Cells, vocabulary: Vocabulary) -> str:
    """A warning for an answer that is not scored as it seems to be, or nothing."""
    for column, word in _words(cells):
        is_like_id = _may_be_id(word, continued_text(cells.text), vocabulary)
        if word.isascii() and not is_like_id:
            continue
        first = vocabulary.pieces(word)[:1]
        scored = f"{column} {quote(word)} is scored as {_shown(first, vocabulary)}"
        if is_like_id:
            return f"{scored}. If it is a token's id, call the column {column}_id."
        if vocabulary.splits_a_character(first):
            return (
                f"{scored}, which is part of a character, and begins others too. Choose one whose "
                "first token is whole."
            )
    return ""


def _space_hint(cells: Cells, vocabulary: Vocabulary) -> str:
    """A hint for an answer that runs on from the last word, and is one token with a space."""
    last = continued_text(cells.text)[-1:]
    for _, word in _words(cells):
        runs_on = last.isalnum() and word[0].isalnum()
        continues_number = (last + word[0]).isdigit()
        if runs_on and not continues_number and len(vocabulary.pieces(f" {word}")) == 1:
            return f"{quote(word)} is taken as typed. Did you mean {quote(' ' + word)}?"
    return ""


def _problems(task: Task, messages: list[Message]) -> list[Problem]:
    problems: dict[tuple[int, bool], Problem] = {}  # one example for each template is enough
    for number, message, left_out in messages:
        if message:
            template = f"{task.file}, template {number}"
            problems[number, left_out] = {
                "task": task.name,
                "place": template if task.wanted else place(Path(task.file), number),
                "problem": message,
                "left_out": left_out,
            }
    return list(problems.values())


def _fewer_spares(messages: list[Message]) -> list[Message]:
    """The messages, with only the first about rows left out by templates that gave others."""
    working = {number for number, _, left_out in messages if not left_out}
    spared = [
        index
        for index, (number, _, left_out) in enumerate(messages)
        if left_out and number in working
    ]
    repeats = set(spared[1:])
    return [message for index, message in enumerate(messages) if index not in repeats]


def encode_task(
    task: Task, vocabulary: Vocabulary, context: int
) -> tuple[list[Row], list[Problem]]:
    """The rows that the model can run, and what is wrong or doubtful in the task."""
    rows: list[Row] = []
    messages = []
    for line in task.lines:
        if len(rows) == task.wanted:
            break
        warning = ""
        try:
            warning = _warning(line.cells, vocabulary)
            row = encode_row(line.cells, vocabulary, context)
            rows.append(row._replace(slots=_slot_positions(line, len(row.text), vocabulary)))
            messages.append((line.number, warning, False))
        except QkovError as error:
            messages.append((line.number, f"{error} {warning}".rstrip(), True))
    return rows, _problems(task, _fewer_spares(messages) if task.wanted else messages)


def space_hints(task: Task, vocabulary: Vocabulary) -> list[Problem]:
    """Why a task may have failed. One that works, such as "38" after "17", needs no space."""
    lines = task.lines[: task.wanted]
    hints = [(line.number, _space_hint(line.cells, vocabulary), False) for line in lines]
    return _problems(task, hints)
