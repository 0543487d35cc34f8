from typing import Annotated

from pydantic import Field, StrictInt

from qkov.params.values import Auto, Section


class NeuronsParams(Section):
    layers: Annotated[StrictInt, Field(ge=0, le=1000)] | Auto
    top_k: Annotated[StrictInt, Field(ge=1, le=100)]
    passages: Annotated[StrictInt, Field(ge=1, le=20)]
