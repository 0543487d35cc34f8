from typing import Annotated

from qkov.params.values import Section, between


class RolesParams(Section):
    previous_token: Annotated[float, between(0, 1)] = 0.4
    duplicate_token: Annotated[float, between(0, 1)] = 0.3
    copying: Annotated[float, between(0, 1)] = 0.9
    suppressing: Annotated[float, between(-1, 0)] = -0.9
