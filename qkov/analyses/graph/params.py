from typing import Annotated

from pydantic import Field, StrictInt

from qkov.inputs.tasks import MOST_ROWS
from qkov.params.values import Auto, Section, Share

MOST_EDGES = 256


class GraphParams(Section):
    """Its defaults are those of `Circuits.graph`, which has no params.yaml."""

    rows: Annotated[StrictInt, Field(ge=1, le=MOST_ROWS)] = 144
    steps: Annotated[StrictInt, Field(ge=0, le=100_000)] | Auto = "auto"
    miss: Share = 0.2
    edges: Annotated[StrictInt, Field(ge=1, le=MOST_EDGES)] = 128
    neurons: Annotated[StrictInt, Field(ge=0, le=100)] = 5
