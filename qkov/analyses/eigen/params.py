import re
from typing import Annotated

from pydantic import BeforeValidator, Field, StrictInt

from qkov.params.values import Section, TopK, describe

ID_RANGE = re.compile(r" *([0-9]+) *\.\. *([0-9]+) *")


def _id_range(value: object) -> str:
    if value == "all":
        return "all"
    if isinstance(value, str) and (match := ID_RANGE.fullmatch(value)):
        first, last = map(int, match.groups())
        if first <= last:
            return f"{first}..{last}"
    raise ValueError(f'has {describe(value)}, but must be all, or ids such as "1000..2999".')


class EigenParams(Section):
    tokens: Annotated[str, BeforeValidator(_id_range)]
    self_k: TopK
    random_heads: Annotated[StrictInt, Field(ge=1, le=1000)]

    def token_ids(self, vocab: int) -> range:
        """The range cut to the vocabulary, or all of it if nothing is left."""
        if self.tokens == "all":
            return range(vocab)
        first, last = map(int, self.tokens.split(".."))
        return range(first, min(last + 1, vocab)) or range(vocab)
