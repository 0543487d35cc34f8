from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, Field, StrictInt

from qkov.params.values import Section, listed, text

MOST_TOKENS = 500


def _tokens(value: object) -> list[str]:
    return listed(text, value, MOST_TOKENS)


class ExamplesParams(Section):
    tokens: Annotated[list[str], BeforeValidator(_tokens)]
    top_k: Annotated[StrictInt, Field(ge=1, le=100)]


class RankingParams(BaseModel):
    """The one key of `tables` that this stage reads. The tables stage checks the others."""

    ranking: Literal["auto", "raw", "paper", "fitted"]
