from typing import Annotated, Literal

from qkov.params.values import Section, auto_or, between, whole


class InductionParams(Section):
    length: Annotated[int, whole(4, 500)] = 50
    sequences: Annotated[int, whole(1, 1000)] = 6
    threshold: Annotated[float, between(0, 1)] = 0.5
    weights_threshold: Annotated[float, between(-1, 1)] = 0.7
    ablations: Annotated[Literal["auto"] | int, auto_or(whole(0, 1000))] = "auto"
