from typing import Annotated

from pydantic import Field, StrictInt

from qkov.params.values import Auto, Section


class PathsParams(Section):
    windows: Annotated[StrictInt, Field(ge=1, le=1_000_000)] | Auto
