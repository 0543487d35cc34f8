from typing import Annotated, Literal

from pydantic import Field, StrictInt

from qkov.params.values import Section
from qkov.runtime.errors import QkovError


class FactorParams(Section):
    """Its defaults are those of `from_model`, which has no params.yaml."""

    embedding: Literal["auto", "raw", "normed", "mlp0", "block0"] = "auto"
    rotary_distance: Annotated[StrictInt, Field(ge=0, le=1_000_000)] = 1

    def by_layer(self, layers: int, attention_only: bool, norm_before: bool = True) -> list[str]:
        """With auto, layers after the first read tokens as the first MLP rewrote them."""
        if self.embedding in ("mlp0", "block0") and attention_only:
            raise QkovError(
                f"params.yaml: factor.embedding is {self.embedding}, but this model has no MLP. "
                "Use auto, normed or raw."
            )
        if self.embedding != "auto":
            return [self.embedding] * layers
        first = "normed" if norm_before else "raw"
        return ["mlp0" if layer and not attention_only else first for layer in range(layers)]
