"""Reading params.yaml as DVC does (YAML 1.2), with every mistake reported at once."""

import difflib
import re
from collections.abc import Iterable, Sequence
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, YAMLError, events

from qkov.params.values import describe
from qkov.runtime.errors import QkovError
from qkov.store.migration import RETIRED_KEYS

PARAMS = Path("params.yaml")
MOST_YAML_CHARACTERS = 5_000_000
MOST_VALUES = 1_000_000
MOST_DEPTH = 30
PASTED = {
    "^```": "Remove the code fence.",
    "^ *\t": "Indent with spaces, and not with tabs.",
    "(^ *|:)\xa0": "Replace the no-break space, there or just above, with a plain one.",
}
KINDS = {  # by JSON Schema's names
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "string": "text",
    "array": "a list",
    "object": "a mapping of keys to values",
    "null": "null",
}
OR_UPGRADE = "or have `qkov init --upgrade` do so"

Rule = dict[str, Any]  # a JSON Schema, which says what a value may be
Schema = TypeVar("Schema", bound=BaseModel)


class TooLarge(Exception):
    """Its message continues a sentence that starts with the file's name."""


def _check_size(text: str) -> None:
    """Before anything is built: a few lines of aliases can stand for billions of values."""
    opened: list[tuple[str | None, int]] = []  # each unfinished list or mapping, and its start
    sizes: dict[str | None, int] = {}  # the values that each anchor stands for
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


@lru_cache(maxsize=1)  # a stage reads params.yaml both first and last
def _parsed(text: str) -> object:
    _check_size(text)
    return YAML(typ="safe", pure=True).load(text)


def _likely_fix(text: str, line: int) -> str:
    """The parser may notice a line late, and what pasting brings in is hard to see."""
    nearby = "\n".join(text.split("\n")[max(0, line - 1) : line + 1])
    for pattern, fix in PASTED.items():
        if re.search(pattern, nearby, re.MULTILINE):
            return fix
    return "Check the indentation and quotes."


def load_yaml(text: str, name: object) -> Any:
    """`name` is what messages call the text: its file, or its flag."""
    try:
        return deepcopy(_parsed(text))
    except TooLarge as error:
        raise QkovError(f"{name} {error}. Make it simpler.") from None
    except (YAMLError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or error
        fix = _likely_fix(text, mark.line if mark else 0)
        raise QkovError(f"{name}{where}: {problem}. {fix}") from None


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


def _resolved(rule: Rule, root: Rule) -> Rule:
    """With a reference followed, and without the null that an optional value may be."""
    options = [option for option in rule.get("anyOf", []) if option != {"type": "null"}]
    if len(options) == 1:
        rule = options[0]
    return root["$defs"][rule["$ref"].split("/")[-1]] if "$ref" in rule else rule


def _rule_at(root: Rule, place: Sequence[int | str]) -> Rule:
    """The rule for the value that these keys lead to."""
    rule = _resolved(root, root)
    for key in place:
        of_any_key = rule.get("additionalProperties") or rule.get("items") or {}
        rule = _resolved(rule.get("properties", {}).get(key, of_any_key), root)
    return rule


def _wanted(rule: Rule) -> str:
    """What a value must be, in words."""
    if "anyOf" in rule:
        return ", or ".join(map(_wanted, rule["anyOf"]))
    if "const" in rule or "enum" in rule:
        return ", ".join(rule.get("enum") or [rule["const"]])
    kind = KINDS[rule.get("type", "object")]
    if "maximum" not in rule:
        return kind
    span = rule.get("description", f"{rule['minimum']:,} to {rule['maximum']:,}")
    return f"{kind} from {span}"


def _problem(root: Rule, place: Sequence[int | str], error: ErrorDetails) -> str:
    """pydantic's error, as the rest of a sentence that starts with the key. It may be several."""
    value = error["input"]
    rule = _rule_at(root, place)
    if error["type"] in ("extra_forbidden", "invalid_key"):
        known = _rule_at(root, place[:-1]).get("properties", ())
        return f"is not a parameter. {did_you_mean(place[-1], known)}"
    if error["type"] == "missing":
        return "is missing. Add it."
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    if "enum" in rule:
        return f"has {describe(value)}. {did_you_mean(value, rule['enum'])}"
    is_quoted_number = isinstance(value, str) and re.fullmatch(r"-?[\d.]+", value)
    advice = ", with no quotes" if is_quoted_number else ""
    return f"has {describe(value)}, but must be {_wanted(rule)}{advice}."


def parse(value: object, schema: type[Schema], file: Path, *within: str) -> Schema:
    """`within` is the keys that lead to the value in its file."""
    try:
        return schema.model_validate(value)
    except ValidationError as failure:
        root = schema.model_json_schema()
        lines = []
        for error in failure.errors():
            place = [part for part in error["loc"] if part != "[key]"]  # pydantic's own addition
            if "anyOf" in _rule_at(root, place[:-1]):  # it has an error for each option, by name
                place.pop()
            key = ".".join(map(str, [*within, *place]))
            problem = _problem(root, place, error)
            if key in RETIRED_KEYS:
                problem = f"is no longer used. Remove it, {OR_UPGRADE}."
            elif error["type"] == "missing" and within and len(place) == 1:  # a section's own key
                problem = f"is missing. Add it from docs/parameters.md, {OR_UPGRADE}."
            lines += [f"{file}: {key} {line}" for line in problem.split("\n")]
        raise QkovError("\n".join(dict.fromkeys(lines))) from None


def parse_section(document: dict[str, Any], name: str, schema: type[Schema]) -> Schema:
    if name not in document:
        raise QkovError(f"{PARAMS}: the section {name} is missing. Add it, {OR_UPGRADE}.")
    section = {} if document[name] is None else document[name]
    return parse(section, schema, PARAMS, name)
