from typing import Annotated

from pydantic import Field, StrictFloat

from qkov.params.values import Section, Share


class RolesParams(Section):
    previous_token: Share
    duplicate_token: Share
    copying: Share
    suppressing: Annotated[StrictFloat, Field(ge=-1, le=0)]
