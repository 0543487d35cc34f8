from typing import Annotated, Literal

from qkov.params.values import Section, auto_or, whole


class PathsParams(Section):
    windows: Annotated[Literal["auto"] | int, auto_or(whole(1, 1_000_000))] = "auto"
