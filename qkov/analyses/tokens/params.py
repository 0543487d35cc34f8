from typing import Annotated

from qkov.params.values import Section, whole


class TokensParams(Section):
    heads: Annotated[int, whole(1, 20)] = 3
    top_k: Annotated[int, whole(1, 20)] = 4
