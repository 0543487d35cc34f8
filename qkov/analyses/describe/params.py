from typing import Annotated

from pydantic import Field, StrictInt

from qkov.params.values import Auto, Section


class DescribeParams(Section):
    tokens: Annotated[StrictInt, Field(ge=16, le=100_000)]
    sampled_tokens: Annotated[StrictInt, Field(ge=0, le=200_000)] | Auto
    window: Annotated[StrictInt, Field(ge=16, le=512)]
    examples: Annotated[StrictInt, Field(ge=1, le=100)]
    ablations: Annotated[StrictInt, Field(ge=0, le=100_000)] | Auto
