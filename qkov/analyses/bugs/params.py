from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, StrictInt, field_validator

from qkov.circuits.vocabulary import Vocabulary, quote
from qkov.params.values import Auto, Section, Text, head
from qkov.runtime.errors import QkovError

MOST_CASES = 100


def _head(value: object) -> str:
    return "auto" if value == "auto" else head(value)


class Phrase(Section):
    text: Text
    answer: Text


class Case(Section):
    source: Text
    first: Phrase
    second: Phrase
    head: Annotated[str, BeforeValidator(_head)] = "auto"

    def encode(self, name: str, vocabulary: Vocabulary, context: int) -> list[list[int]]:
        """The two texts, each of which must have the source's last piece."""
        source = vocabulary.pieces(self.source)[-1]
        texts: list[list[int]] = []
        for part, phrase in (("first", self.first), ("second", self.second)):
            key = f"params.yaml: bugs.cases.{name}.{part}.text"
            texts.append(vocabulary.prompt(phrase.text, context, key))
            if source not in texts[-1]:
                raise QkovError(
                    f"{key} does not have the token {quote(vocabulary.labels[source])}. Put the "
                    "source in both texts, and mind the space before it."
                )
        return texts


class BugsParams(Section):
    cases: Annotated[dict[Text, Case], BeforeValidator(lambda value: value or {})]
    search: Literal["auto", "always"]
    found: Annotated[StrictInt, Field(ge=0, le=500)] | Auto
    words: Annotated[StrictInt, Field(ge=100, le=5000)] | Auto

    @field_validator("cases")
    @classmethod
    def _by_name(cls, cases: dict[str, Case]) -> dict[str, Case]:
        if len(cases) > MOST_CASES:
            raise ValueError(f"has {len(cases)} cases, but the limit is {MOST_CASES}.")
        return dict(sorted(cases.items()))
