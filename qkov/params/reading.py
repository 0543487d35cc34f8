"""Reading params.yaml as DVC does (YAML 1.2), with every mistake reported at once."""

import difflib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, YAMLError, events

from qkov.params.values import describe
from qkov.runtime.errors import QkovError

PARAMS = Path("params.yaml")
S = TypeVar("S", bound=BaseModel)
MOST_YAML_CHARACTERS, MOST_VALUES, MOST_DEPTH = 5_000_000, 1_000_000, 30


class TooLarge(Exception):
    pass


def _check_size(text: str) -> None:
    """Before anything is built: a few lines of aliases can stand for billions of values."""
    opened: list[tuple[str | None, int]] = []  # each unfinished list or mapping, and its start
    sizes: dict[str | None, int] = {}
    total = 0
    for event in YAML(typ="safe", pure=True).parse(text):
        if isinstance(event, events.CollectionStartEvent):
            opened.append((event.anchor, total))
            sizes[event.anchor] = MOST_VALUES  # while it is open, an alias to it would never end
        elif isinstance(event, events.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = total - start
        total += sizes.get(event.anchor, 1) if isinstance(event, events.AliasEvent) else 1
        if len(opened) > MOST_DEPTH:
            raise TooLarge(f"is nested deeper than the limit of {MOST_DEPTH} levels")
        if total > MOST_VALUES:
            raise TooLarge(f"has more than the limit of {MOST_VALUES:,} values, aliases filled in")


def load_yaml(text: str, name: object) -> Any:
    try:
        _check_size(text)
        return YAML(typ="safe", pure=True).load(text)
    except TooLarge as error:
        raise QkovError(f"{name} {error}. Make it simpler.") from None
    except (YAMLError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or error
        raise QkovError(f"{name}{where}: {problem}. Check the indentation and quotes.") from None


def read_yaml(path: Path = PARAMS) -> dict[str, Any]:
    """A file that DVC reads too, and so one in UTF-8."""
    if not path.is_file():
        raise QkovError(f"There is no {path} here. Go to a qkov project, or run `qkov init DIR`.")
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MOST_YAML_CHARACTERS + 1)
    except UnicodeDecodeError:
        raise QkovError(f"{path} is not UTF-8, which is all that DVC reads. Save it so.") from None
    if len(text) > MOST_YAML_CHARACTERS:
        raise QkovError(
            f"{path} is over the limit of {MOST_YAML_CHARACTERS:,} characters. Shorten it."
        )
    document = load_yaml(text, path)
    if not isinstance(document, dict):
        raise QkovError(f"{path} must be a mapping of sections, such as `model:` and `tables:`.")
    return document


def did_you_mean(word: object, known: Iterable[str]) -> str:
    choices = list(known)
    close = difflib.get_close_matches(str(word).lower(), choices, n=1)
    return f"Did you mean {close[0]}?" if close else f"The choices are {', '.join(choices)}."


def _keys_at(kind: Any, place: tuple[int | str, ...]) -> list[str]:
    """The keys allowed in the mapping that `place` leads to."""
    fields = getattr(kind, "model_fields", None)
    if fields and "root" in fields:
        return _keys_at(fields["root"].annotation, place)
    if not place:
        return list(fields or ())
    return _keys_at(fields[place[0]].annotation if fields else get_args(kind)[-1], place[1:])


def _explain(
    file: Path, within: tuple[str, ...], schema: type[BaseModel], error: ErrorDetails
) -> Iterable[str]:
    place, value = error["loc"], error["input"]
    key = ".".join(str(part) for part in (*within, *place) if part != "[key]")
    match error["type"]:
        case "extra_forbidden" | "invalid_key":
            problem = f"is not a parameter. {did_you_mean(place[-1], _keys_at(schema, place[:-1]))}"
        case "missing":
            problem = "is missing. Add it."
        case "value_error":
            problem = str(error["ctx"]["error"])
        case "literal_error":
            choices = error["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
            problem = f"has {describe(value)}. {did_you_mean(value, choices)}"
        case _:
            problem = f"has {describe(value)}, but must be a mapping of keys to values."
    return (f"{file}: {key} {line}" for line in problem.split("\n"))


def parse(value: Any, schema: type[S], file: Path, *within: str) -> S:
    try:
        return schema.model_validate(value)
    except ValidationError as failure:
        lines = (x for error in failure.errors() for x in _explain(file, within, schema, error))
        raise QkovError("\n".join(lines)) from None


def parse_section(document: dict[str, Any], name: str, schema: type[S]) -> S:
    if name not in document:
        raise QkovError(f"{PARAMS}: the section {name} is missing. Add the line `{name}: {{}}`.")
    return parse({} if document[name] is None else document[name], schema, PARAMS, name)
