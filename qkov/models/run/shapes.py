"""The shapes of what flows through a model. `pos` counts the positions that are being run."""

from collections.abc import Sequence
from typing import Literal

from jaxtyping import Float, Int
from torch import Tensor

Ids = Int[Tensor, "*batch pos"] | Sequence[int] | Sequence[Sequence[int]]
Windows = Int[Tensor, "window pos"]  # the ids of pieces of a corpus
Positions = Int[Tensor, "*batch pos"]
Stream = Float[Tensor, "*batch pos d_model"]
PerHead = Float[Tensor, "*batch head pos d_head"]
Pattern = Float[Tensor, "*batch head pos source"]
Neurons = Float[Tensor, "*batch pos d_mlp"]

HeadInput = Literal["query", "key", "value"]
HEAD_INPUTS: dict[str, HeadInput] = {"Q": "query", "K": "key", "V": "value"}
