from typing import Annotated

from pydantic import Field, StrictFloat, StrictInt

from qkov.params.values import Auto, Section, Share


class InductionParams(Section):
    length: Annotated[StrictInt, Field(ge=4, le=500)]
    sequences: Annotated[StrictInt, Field(ge=1, le=1000)]
    threshold: Share
    weights_threshold: Annotated[StrictFloat, Field(ge=-1, le=1)]
    ablations: Annotated[StrictInt, Field(ge=0, le=1000)] | Auto
