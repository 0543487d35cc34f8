from typing import Annotated, Literal

from qkov.params.values import Section, whole


class FactorParams(Section):
    embedding: Literal["auto", "raw", "normed", "mlp0", "block0"] = "auto"
    rotary_distance: Annotated[int, whole(0, 1_000_000)] = 1
