from typing import Annotated

from qkov.core.values import Section, whole


class PathsParams(Section):
    windows: Annotated[int, whole(1, 1_000_000)] = 32
