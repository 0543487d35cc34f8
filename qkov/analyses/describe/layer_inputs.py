"""What each layer reads on some text, which descriptions are fitted to and scored by."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.circuits.architecture import Architecture
from qkov.measures.resting import Lengths, stream_lengths
from qkov.models.run.hooks import Trace
from qkov.models.run.model import Model
from qkov.models.run.shapes import Pattern


@dataclass(frozen=True)
class LayerInputs:
    """Every layer's input. It is the stage's largest tensor, so runs fill it in place."""

    normed: Float[Tensor, "layer window pos d_model"]  # the stream, as each layer's heads see it
    lengths: Lengths  # of the stream before that norm

    @classmethod
    def empty(cls, arch: Architecture, n_windows: int, length: int) -> "LayerInputs":
        shape = (arch.n_layers, n_windows, length)
        return cls(torch.empty(*shape, arch.d_model), torch.empty(shape))

    def split(self, sizes: int | list[int]) -> list["LayerInputs"]:
        """Views of so many windows each."""
        return list(map(LayerInputs, self.normed.split(sizes, 1), self.lengths.split(sizes, 1)))

    def fill(self, model: Model, trace: Trace, positions: slice = slice(None)) -> None:
        self.lengths[:, :, positions] = stream_lengths(trace)
        for layer, stream in enumerate(trace.stream):
            self.normed[layer, :, positions] = model.norm_input(stream)

    def pattern(self, model: Model, layer: int) -> Pattern:
        """A layer's real attention pattern, for which the model need not run again."""
        attention = model.attention
        positions = torch.arange(self.normed.shape[2])
        queries = attention.vectors("query", layer, self.normed[layer], positions)
        keys = attention.vectors("key", layer, self.normed[layer], positions)
        return attention.pattern(layer, queries, keys, positions)
