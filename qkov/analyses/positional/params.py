from typing import Annotated

from pydantic import Field, StrictInt

from qkov.params.values import Section, Share


class PositionalParams(Section):
    query_position: Annotated[StrictInt, Field(ge=1, le=8191)]
    near_weights: Share
    near_text: Share
