from typing import Annotated

from qkov.params.values import Section, between, whole


class PositionalParams(Section):
    query_position: Annotated[int, whole(1, 8191)] = 200
    near_weights: Annotated[float, between(0, 1)] = 0.5
    near_text: Annotated[float, between(0, 1)] = 0.25
