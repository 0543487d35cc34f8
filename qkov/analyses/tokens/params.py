from typing import Annotated

from pydantic import Field, StrictInt

from qkov.params.values import Section


class TokensParams(Section):
    heads: Annotated[StrictInt, Field(ge=1, le=20)]
    top_k: Annotated[StrictInt, Field(ge=1, le=20)]
