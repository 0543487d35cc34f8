"""Every head's mean vectors on the text so far, with resting tokens left out."""

from typing import Literal, get_args

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.measures.resting import Mask
from qkov.models.run.hooks import Trace
from qkov.models.run.model import Model

Vector = Literal["value", "output", "written"]  # the last is the output, after any norm on it


class Means:
    def __init__(self, model: Model) -> None:
        arch = model.arch
        self.model = model
        self.count = 0
        shape = (arch.n_layers, arch.n_heads, arch.d_head)
        self.sums = {name: torch.zeros(shape) for name in get_args(Vector)}

    def add(self, trace: Trace, text: Mask) -> None:
        self.count += int(text.sum())
        for layer, output in enumerate(trace.output):
            written = output / self.model.attention.output_scale(layer, output)
            vectors = {"value": trace.value[layer], "output": output, "written": written}
            for name, per_head in vectors.items():
                self.sums[name][layer] += per_head.transpose(1, 2)[text].sum(0)

    def __getitem__(self, name: Vector) -> Float[Tensor, "layer head d_head"]:
        return self.sums[name] / self.count
