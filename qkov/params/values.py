"""The kinds of value in params.yaml. Each message continues a sentence that starts with the key."""

import json
import re
from collections.abc import Callable
from typing import Annotated, TypeGuard

from pydantic import BaseModel, BeforeValidator, ConfigDict

from qkov.circuits.components import parse_head


class Section(BaseModel):
    """A mapping in which an unknown key is a mistake."""

    model_config = ConfigDict(extra="forbid", frozen=True)


def describe(value: object) -> str:
    """What YAML made of a value, for a message."""
    if isinstance(value, bool) or value is None:
        return json.dumps(value)
    if isinstance(value, int | float):
        return f"the number {value}"
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, list):
        return "a list"
    if isinstance(value, dict):
        return "a mapping"
    return f"the date {value}"


def text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"has {describe(value)}, but must be text. Put it in quotes.")
    if not value:
        raise ValueError("is empty, but must have some text.")
    try:  # an emoji written as two \u escapes arrives as a surrogate pair
        return value.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeDecodeError:
        raise ValueError("has half of a \\u surrogate pair. Type the character itself.") from None


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _bare(value: object) -> str:
    """The rest of the rule, for a number that was written as text."""
    is_quoted = isinstance(value, str) and re.fullmatch(r"-?[\d.]+", value)
    return ", with no quotes" if is_quoted else ""


def whole(low: int, high: int, high_name: str = "") -> BeforeValidator:
    """10.0 is read as 10, because DVC sees no change between them."""

    def check(value: object) -> int:
        if _is_number(value) and low <= value <= high and value == int(value):
            return int(value)
        highest = high_name or f"{high:,}"
        span = f"from {low:,} to {highest}"
        raise ValueError(f"has {describe(value)}, but must be a whole number {span}{_bare(value)}.")

    return BeforeValidator(check)


def auto_or(other: BeforeValidator) -> BeforeValidator:
    def check(value: object) -> object:
        try:
            return "auto" if value == "auto" else other.func(value)  # type: ignore[call-arg]
        except ValueError as error:
            raise ValueError(f"{str(error).removesuffix('.')}, or auto.") from None

    return BeforeValidator(check)


def between(low: float, high: float) -> BeforeValidator:
    def check(value: object) -> float:
        if _is_number(value) and low <= value <= high:
            return float(value)
        span = f"from {low} to {high}"
        raise ValueError(f"has {describe(value)}, but must be a number {span}{_bare(value)}.")

    return BeforeValidator(check)


def head(value: object) -> str:
    parsed = parse_head(value) if isinstance(value, str) else None
    if parsed:
        return str(parsed)
    advice = " Write it so, or put it in quotes." if _is_number(value) else ""
    raise ValueError(f"has {describe(value)}, but a head is written like L0H10.{advice}")


def listed(item: Callable[[object], str], value: object, most: int) -> list[str]:
    """A list without repeats. One item stands for a list of one, and nothing for an empty one."""
    if value is None:
        return []
    values = value if isinstance(value, list) else [value]
    if len(values) > most:
        raise ValueError(f"has {len(values):,} items, but the limit is {most:,}.")
    items = []
    problems = []
    for entry in values:
        try:
            items.append(item(entry))
        except ValueError as error:
            problems.append(str(error))
    if problems:
        raise ValueError("\n".join(problems))
    return list(dict.fromkeys(items))


Text = Annotated[str, BeforeValidator(text)]
TopK = Annotated[int, whole(1, 10**7, "the size of the vocabulary")]
