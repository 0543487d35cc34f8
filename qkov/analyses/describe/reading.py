"""The stage's one pass of the unchanged model over the corpus, and all that is gathered from it."""

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.describe.examples import Examples
from qkov.analyses.describe.layer_inputs import LayerInputs
from qkov.analyses.describe.links import WRITTEN, Links, usual_draws
from qkov.engine.baselines import Means
from qkov.engine.decomposition import EVERYWHERE, Decomposition
from qkov.measures.resting import is_text
from qkov.measures.slopes import log_p_slopes
from qkov.models.run.model import Model, batches
from qkov.models.run.shapes import Stream, Windows
from qkov.runtime.memory import release_freed_memory
from qkov.runtime.progress import progress

TRACED_TOKENS = 512  # a trace holds six tensors for every layer


class CorpusReader:
    def __init__(self, model: Model, n_tokens: int) -> None:
        """For a text of so many tokens in all."""
        self.model = model
        self.means = Means()
        self.links = Links(model, self.means, draws_per_token=usual_draws(model.arch) / n_tokens)
        self.examples = Examples(model)
        self.predicted = torch.zeros(model.arch.vocab)  # the sum of the model's predictions

    def read(self, windows: Windows, out: LayerInputs) -> Float[Tensor, "window pos d_model"]:
        """Fills `out` with what each layer reads, and gives the final stream."""
        id_batches = batches(windows, TRACED_TOKENS)
        rooms = out.split(len(id_batches[0]))
        finals = []
        for ids, room in zip(progress("describe: corpus", id_batches, "batch"), rooms, strict=True):
            finals.append(self._read_batch(ids, room))
        release_freed_memory()
        return torch.cat(finals)

    def next_token_slopes(self, ids: Windows, final: Stream) -> Stream:
        """At every position but the last. Logits are costly, so these also add to `predicted`."""
        next_tokens = ids[:, 1:].reshape(-1, 1)

        def choose(span: slice, p: Tensor) -> Tensor:
            self.predicted += p.sum(0)
            return next_tokens[span]

        with_next = final[:, :-1]
        return log_p_slopes(self.model, with_next.flatten(0, 1), choose).view_as(with_next)

    def _read_batch(self, ids: Windows, layer_inputs: LayerInputs) -> Tensor:
        trace = self.model.trace(ids, "stream", "query", "key", "value", "pattern", "output")
        text = is_text(trace)
        decomposition = Decomposition(self.model, trace, EVERYWHERE)
        layers = range(self.model.arch.n_layers)
        written = {(WRITTEN, layer): decomposition.head_outputs(layer) for layer in layers}
        self.means.add({**trace.values("value", "output"), **written}, text)
        self.links.add(trace, text)
        self.examples.add(ids, text, trace, self.next_token_slopes(ids, trace.final))
        layer_inputs.fill(self.model, trace)
        return trace.final
