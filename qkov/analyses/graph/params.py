from typing import Annotated, Literal

from qkov.inputs.tasks import MOST_ROWS
from qkov.params.values import Section, auto_or, between, whole

MOST_EDGES = 256


class GraphParams(Section):
    rows: Annotated[int, whole(1, MOST_ROWS)] = 144
    steps: Annotated[Literal["auto"] | int, auto_or(whole(0, 100_000))] = "auto"
    miss: Annotated[float, between(0, 1)] = 0.2
    edges: Annotated[int, whole(1, MOST_EDGES)] = 128
    neurons: Annotated[int, whole(0, 100)] = 5
