from typing import Annotated

from qkov.params.values import Section, whole


class PositionalParams(Section):
    query_position: Annotated[int, whole(1, 8191)] = 200
