from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator

from qkov.params.values import Section, listed, text, whole

MOST_TOKENS = 500


def _tokens(value: object) -> list[str]:
    return listed(text, value, MOST_TOKENS)


class ExamplesParams(Section):
    tokens: Annotated[list[str], BeforeValidator(_tokens)] = []
    top_k: Annotated[int, whole(1, 100)] = 10


class RankingParams(BaseModel):
    """The one key of `tables` that this stage reads. The tables stage checks the others."""

    ranking: Literal["auto", "raw", "paper", "fitted"] = "auto"
