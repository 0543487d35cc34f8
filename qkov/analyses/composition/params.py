from typing import Annotated

from qkov.params.values import Section, whole


class CompositionParams(Section):
    random_heads: Annotated[int, whole(2, 200)] = 16
