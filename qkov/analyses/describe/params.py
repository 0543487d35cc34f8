from typing import Annotated, Literal

from qkov.params.values import Section, auto_or, whole


class DescribeParams(Section):
    tokens: Annotated[int, whole(16, 100_000)] = 8192
    sampled_tokens: Annotated[Literal["auto"] | int, auto_or(whole(0, 200_000))] = "auto"
    window: Annotated[int, whole(16, 512)] = 128
    examples: Annotated[int, whole(1, 100)] = 12
    ablations: Annotated[Literal["auto"] | int, auto_or(whole(0, 100_000))] = "auto"
