from typing import Annotated

from pydantic import Field, StrictInt

from qkov.params.values import Section


class CompositionParams(Section):
    random_heads: Annotated[StrictInt, Field(ge=2, le=200)]
