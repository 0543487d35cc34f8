"""The stage's one pass of the unchanged model over the corpus, and all that is gathered from it."""

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.describe.examples import Examples
from qkov.analyses.describe.links import Moments
from qkov.analyses.describe.windows import Windows
from qkov.models.run.model import Model, batches
from qkov.runtime.memory import release_freed_memory
from qkov.runtime.progress import progress

LayerInputs = Float[Tensor, "layer window pos d_model"]  # the stream, as each layer's heads see it
TRACED_TOKENS = 512  # a trace holds six tensors for every layer


class CorpusReader:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.moments = Moments(model)
        self.examples = Examples(model)

    def empty_layer_inputs(self, n_windows: int, length: int) -> LayerInputs:
        return torch.empty(self.model.arch.n_layers, n_windows, length, self.model.arch.d_model)

    def read(self, windows: Windows, out: LayerInputs) -> Float[Tensor, "window pos d_model"]:
        """Fills `out` with what each layer reads, and gives the final stream."""
        id_batches = batches(windows, TRACED_TOKENS)
        rooms = out.split(len(id_batches[0]), dim=1)
        finals = []
        for ids, room in zip(progress("describe: corpus", id_batches, "batch"), rooms, strict=True):
            finals.append(self._read_batch(ids, room))
        release_freed_memory()
        return torch.cat(finals)

    def _read_batch(self, ids: Windows, layer_inputs: LayerInputs) -> Tensor:
        trace = self.model.trace(ids, "stream", "query", "key", "value", "pattern", "output")
        self.moments.add(trace)
        self.examples.add(ids, trace)
        for layer, stream in enumerate(trace.stream):
            layer_inputs[layer] = self.model.norm_input(stream)
        return trace.final
