from typing import Annotated

from pydantic import BeforeValidator

from qkov.core.values import Section, listed, text, whole


class ExamplesParams(Section):
    tokens: Annotated[list[str], BeforeValidator(lambda value: listed(text, value, 500))] = []
    top_k: Annotated[int, whole(1, 100)] = 10
