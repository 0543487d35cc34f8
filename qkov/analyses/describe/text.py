"""The text that heads are described on, and what each layer reads on it.

1. Cut the corpus stage's windows into pieces, and hold some out.
2. Let the model write more text itself, which shows what it was trained on.
3. Run the unchanged model over the pieces once, and gather all that the stage needs of that.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from qkov.analyses.describe.examples import Examples
from qkov.analyses.describe.links import WRITTEN, Links, usual_draws
from qkov.analyses.describe.params import DescribeParams
from qkov.circuits.architecture import Architecture
from qkov.engine.baselines import Means
from qkov.engine.decomposition import EVERYWHERE, Decomposition
from qkov.engine.sampling import Continuation, TokenDrawer
from qkov.measures.corpus import Corpus, evenly_spread
from qkov.measures.resting import Lengths, is_text, stream_lengths
from qkov.models.run.hooks import Recording
from qkov.models.run.model import Model, batches
from qkov.models.run.shapes import Pattern, Windows
from qkov.runtime.memory import release_freed_memory
from qkov.runtime.progress import progress

HELD_OUT_EVERY = 6

CACHE_BYTES = 1.25e9  # for the keys and values of the sequences that are written together
MOST_TOGETHER = 128
TEMPERATURE = 0.9  # at 1, a small model drifts into nonsense, which says little about real text

RECORDED_TOKENS = 512  # a recording holds six tensors for every layer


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

    def beside(self, windows: Windows, tokens: int) -> list[tuple[Windows, "LayerInputs"]]:
        """Their windows in batches of about so many tokens, each with its view of these."""
        id_batches = batches(windows, tokens)
        return list(zip(id_batches, self.split(len(id_batches[0])), strict=True))

    def fill(self, model: Model, recording: Recording, positions: slice = slice(None)) -> None:
        self.lengths[:, :, positions] = stream_lengths(recording)
        for layer, stream in enumerate(recording.stream):
            self.normed[layer, :, positions] = model.norm_input(stream)

    def pattern(self, model: Model, layer: int) -> Pattern:
        """A layer's real attention pattern, for which the model need not run again."""
        attention = model.attention
        positions = torch.arange(self.normed.shape[2])
        queries = attention.vectors("query", layer, self.normed[layer], positions)
        keys = attention.vectors("key", layer, self.normed[layer], positions)
        return attention.pattern(layer, queries, keys, positions)


class Split(NamedTuple):
    fitted: Windows
    held_out: Windows
    counts: Int[Tensor, " vocab"]  # in all of the corpus but the held-out windows
    is_by_document: bool  # whether what is held out is documents of its own, and not windows


def spread_over(windows: Windows, tokens: int) -> Windows:
    """Windows from all through the text, with about so many tokens in all."""
    wanted = max(1, tokens // windows.shape[1])
    return windows[evenly_spread(len(windows), wanted)]


def _pieces(text: Windows, length: int, start: list[int]) -> list[tuple[int, ...]]:
    """The text cut into pieces, each of `start` and then `length` tokens."""
    pieces = text.unfold(dimension=1, size=length, step=length).flatten(0, 1)
    return [tuple(start + piece) for piece in pieces.tolist()]


def split_corpus(model: Model, corpus: Corpus, params: DescribeParams) -> Split:
    """The corpus's windows in pieces of `describe.window`, with repeats left out.

    With no documents that are held out, some windows are. Each goes whole, since its pieces share
    their names and their topic.
    """
    start = model.vocabulary.start
    text = torch.as_tensor(corpus.windows[:, len(start) :])
    length = min(params.window - len(start), text.shape[1])
    if len(text) == 1:  # so its pieces must serve as the windows
        text = text[0].unfold(dimension=0, size=length, step=length)
    pieces_each = text.shape[1] // length
    n_pieces = params.tokens // (len(start) + length)
    text = text[evenly_spread(len(text), max(HELD_OUT_EVERY, n_pieces // pieces_each))]

    documents = torch.as_tensor(corpus.held_out[:, len(start) :])
    is_by_document = len(documents) > 0
    is_held_out = (torch.arange(len(text)) % HELD_OUT_EVERY == 1) & (not is_by_document)
    fitted = dict.fromkeys(_pieces(text[~is_held_out], length, start))
    held_out = dict.fromkeys(
        _pieces(documents if is_by_document else text[is_held_out], length, start)
    )
    unseen = [piece for piece in held_out if piece not in fitted]

    def as_windows(pieces: list[tuple[int, ...]]) -> Windows:
        return torch.tensor(pieces, dtype=torch.int64).view(-1, len(start) + length)

    held_out_counts = text[is_held_out].ravel().bincount(minlength=model.arch.vocab)
    counts = torch.as_tensor(corpus.counts) - held_out_counts
    return Split(as_windows(list(fitted)), as_windows(unseen), counts, is_by_document)


class Sample(NamedTuple):
    ids: Windows
    p: Float[Tensor, " vocab"]  # how likely the model finds each token, over all of this text


def _sequences_together(arch: Architecture, length: int) -> int:
    keys_and_values = 2 * arch.n_layers * arch.n_heads * length * arch.d_head
    fitting = int(CACHE_BYTES / (keys_and_values * torch.float32.itemsize))
    return max(1, min(MOST_TOGETHER, fitting))


def _write(
    model: Model, ids: Windows, layer_inputs: LayerInputs, draw: TokenDrawer
) -> Float[Tensor, "sequence vocab"]:
    """Fills `ids` after the first position, and gives each sequence's summed predictions."""
    n_sequences, length = ids.shape
    continuation = Continuation(model, n_sequences, length)
    predicted = torch.zeros(n_sequences, model.arch.vocab)
    # These are never drawn. After BOS, SmolLM2-1.7B would write nothing but BOS.
    special = [token for token in model.vocabulary.special if token < model.arch.vocab]
    for position in progress("describe: sampling", range(length), "step"):
        recording = continuation.step(ids[:, position, None], "stream").recording
        layer_inputs.fill(model, recording, slice(position, position + 1))
        logits = model.logits(recording.final).squeeze(1)
        logits[:, special] = -torch.inf
        predicted += logits.softmax(-1)
        if position + 1 < length:
            ids[:, position + 1] = draw(logits / TEMPERATURE)
    return predicted


def sample(model: Model, p: Float[Tensor, " vocab"], out: LayerInputs) -> Sample:
    """As many seeded sequences as `out` has room for. It is filled with what each layer reads.

    A model with no BOS starts from tokens drawn by `p`.
    """
    arch = model.arch
    _, n_sequences, length = out.lengths.shape
    generator = torch.Generator().manual_seed(0)
    ids = torch.multinomial(p.cpu(), n_sequences * length, replacement=True, generator=generator)
    ids = ids.view(n_sequences, length).to(p.device)
    if arch.bos is not None:
        ids[:, 0] = arch.bos
    draw = TokenDrawer(arch.vocab, generator)

    # Sequences are averaged by their roots, so that one sequence's topic does not pass for common.
    roots = torch.zeros(arch.vocab)
    together = _sequences_together(arch, length)
    for batch, inputs in zip(ids.split(together), out.split(together), strict=True):
        roots += _write(model, batch, inputs, draw).sqrt().sum(0)
    return Sample(ids, roots.square() / roots.square().sum())


class CorpusReader:
    """Each read adds to its means, links and examples."""

    def __init__(self, model: Model, n_tokens: int) -> None:
        """For a text of so many tokens in all."""
        self.model = model
        self.means = Means()
        self.links = Links(model, self.means, draws_per_token=usual_draws(model.arch) / n_tokens)
        self.examples = Examples(model)

    def read(self, windows: Windows, out: LayerInputs) -> Float[Tensor, "window pos d_model"]:
        """Fills `out` with what each layer reads, and gives the final stream."""
        in_batches = progress("describe: corpus", out.beside(windows, RECORDED_TOKENS), "batch")
        finals = [self._read_batch(ids, layer_inputs) for ids, layer_inputs in in_batches]
        release_freed_memory()
        return torch.cat(finals)

    def _read_batch(self, ids: Windows, layer_inputs: LayerInputs) -> Tensor:
        recording = self.model.record(ids, "stream", "query", "key", "value", "pattern", "output")
        text = is_text(recording)
        decomposition = Decomposition(self.model, recording, EVERYWHERE)
        layers = range(self.model.arch.n_layers)
        written = {(WRITTEN, layer): decomposition.head_outputs(layer) for layer in layers}
        self.means.add(recording.values("value", "output") | written, text)
        self.links.add(recording, text)
        self.examples.add(ids, text, recording)
        layer_inputs.fill(self.model, recording)
        return recording.final
