from dataclasses import dataclass
from functools import partial
from typing import Annotated

from pydantic import BeforeValidator, RootModel, StrictBool, field_validator

from qkov.analyses.prompts.trace.choice import MOST_CONTRASTS, Choice, checked_choice
from qkov.circuits.vocabulary import TextIds, Vocabulary, quote
from qkov.params.values import Section, Text, TextOrChat, listed
from qkov.params.values import text as text_value
from qkov.runtime.errors import QkovError

MOST_PROMPTS = 200
MOST_PUSHES = 2_000_000  # heads x the tokens of all prompts, which the report holds at once


@dataclass(frozen=True)
class Encoded:
    """The token ids of each part of a prompt. A part that is not given has none."""

    text: TextIds
    answer: list[int]
    contrast: list[int]
    versus: list[int]


def require_difference(
    vocabulary: Vocabulary, answers: list[int], rivals: list[int], key: str
) -> None:
    """Of their first tokens."""
    if shared := [token for token in answers if token in rivals]:
        raise QkovError(
            f"{key}: answer and versus both begin with the token "
            f"{quote(vocabulary.labels[shared[0]])}, so there is no difference to explain. "
            "Move what they share to the end of the text."
        )


class Prompt(Section):
    text: TextOrChat
    answer: Text | None = None
    contrast: TextOrChat | None = None
    versus: Text | None = None
    trace: StrictBool = True
    word: Text | None = None
    replacements: Annotated[
        list[str], BeforeValidator(partial(listed, text_value, most=MOST_CONTRASTS))
    ] = []

    def choice(self, name: str, vocabulary: Vocabulary, ids: TextIds) -> Choice:
        keys = (f"params.yaml: prompts.{name}.word", f"params.yaml: prompts.{name}.replacements")
        return checked_choice(vocabulary, ids, self.word, self.replacements, keys)

    def encode(self, name: str, vocabulary: Vocabulary, context: int) -> Encoded:
        key = f"params.yaml: prompts.{name}"
        answer = vocabulary.pieces(self.answer) if self.answer else []
        versus = vocabulary.pieces(self.versus) if self.versus else []
        require_difference(vocabulary, answer[:1], versus[:1], key)
        extra = max(1, len(answer), len(versus)) - 1  # all but an answer's last piece are run too
        text = vocabulary.prompt(self.text, context, f"{key}.text", extra)
        contrast: list[int] = []
        if self.contrast:
            contrast = vocabulary.prompt(self.contrast, context, f"{key}.contrast", extra)
        self.choice(name, vocabulary, text)
        return Encoded(text, answer, contrast, versus)


def check_size(prompts: list[Encoded], heads: int) -> None:
    tokens = sum(len(prompt.text) for prompt in prompts)
    if tokens * heads > MOST_PUSHES:
        raise QkovError(
            f"params.yaml: prompts has {tokens:,} tokens in all, but with {heads} heads the limit "
            f"is {MOST_PUSHES // heads:,}. Use fewer or shorter prompts."
        )


class PromptsParams(RootModel[dict[Text, Prompt]]):
    @field_validator("root")
    @classmethod
    def _by_name(cls, prompts: dict[str, Prompt]) -> dict[str, Prompt]:
        """Sorted, because DVC sees no change when a mapping is reordered."""
        if len(prompts) > MOST_PROMPTS:
            raise ValueError(f"has {len(prompts)} prompts, but the limit is {MOST_PROMPTS}.")
        return dict(sorted(prompts.items()))
