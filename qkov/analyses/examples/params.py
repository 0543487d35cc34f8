from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator

from qkov.params.values import Section, listed, text, whole


class ExamplesParams(Section):
    tokens: Annotated[list[str], BeforeValidator(lambda value: listed(text, value, 500))] = []
    top_k: Annotated[int, whole(1, 100)] = 10


class RankingParams(BaseModel):
    """The one key of `tables` that this stage reads. The tables stage checks the others."""

    ranking: Literal["auto", "raw", "paper", "fitted"] = "auto"
