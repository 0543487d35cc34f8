"""The kinds of value in params.yaml. Each message continues a sentence that starts with the key."""

import json
from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictFloat,
    StrictInt,
    field_validator,
)

from qkov.circuits.chat import Chat, as_chat, looks_like_chat, rewritten
from qkov.circuits.components import parse_head

EXACT_FLOATS = 2**53  # above this every float is whole, such as the revision 1234e56


class Section(BaseModel):
    """A mapping in which an unknown key is a mistake."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    @field_validator("*", mode="before")
    @classmethod
    def _whole_as_int(cls, value: object) -> object:
        """10.0 is read as 10, because DVC sees no change between them."""
        if isinstance(value, float) and value.is_integer() and value < EXACT_FLOATS:
            return int(value)
        return value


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


def text_or_chat(value: object) -> str | Chat:
    if not looks_like_chat(value):
        return text(value)
    return rewritten(as_chat(value), lambda content: content and text(content))


def head(value: object) -> str:
    parsed = parse_head(value) if isinstance(value, str) else None
    if parsed:
        return str(parsed)
    advice = " Write it so, or put it in quotes." if type(value) in (int, float) else ""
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
TextOrChat = Annotated[str | Chat, BeforeValidator(text_or_chat)]
Auto = Literal["auto"]
Share = Annotated[StrictFloat, Field(ge=0, le=1)]
TopK = Annotated[StrictInt, Field(ge=1, le=10**7, description="1 to the size of the vocabulary")]
