"""The text that heads are described on: pieces of the corpus stage's windows."""

from typing import NamedTuple

import torch
from jaxtyping import Int
from torch import Tensor

from qkov.analyses.describe.params import DescribeParams
from qkov.measures.corpus import Corpus
from qkov.measures.spread import evenly_spread
from qkov.models.run.model import Model
from qkov.models.run.shapes import Windows

HELD_OUT_EVERY = 6


class Split(NamedTuple):
    fitted: Windows
    held_out: Windows
    counts: Int[Tensor, " vocab"]  # in all of the corpus but the held-out windows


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

    A window is held out whole, since its pieces share their names and their topic.
    """
    start = model.vocabulary.start
    text = torch.as_tensor(corpus.windows[:, len(start) :])
    length = min(params.window - len(start), text.shape[1])
    if len(text) == 1:  # so its pieces must serve as the windows
        text = text[0].unfold(dimension=0, size=length, step=length)
    pieces_each = text.shape[1] // length
    n_pieces = params.tokens // (len(start) + length)
    text = text[evenly_spread(len(text), max(HELD_OUT_EVERY, n_pieces // pieces_each))]

    is_held_out = torch.arange(len(text)) % HELD_OUT_EVERY == 1
    fitted = dict.fromkeys(_pieces(text[~is_held_out], length, start))
    held_out = dict.fromkeys(_pieces(text[is_held_out], length, start))
    unseen = [piece for piece in held_out if piece not in fitted]

    def as_windows(pieces: list[tuple[int, ...]]) -> Windows:
        return torch.tensor(pieces, dtype=torch.int64).view(-1, len(start) + length)

    held_out_counts = text[is_held_out].ravel().bincount(minlength=model.arch.vocab)
    counts = torch.as_tensor(corpus.counts) - held_out_counts
    return Split(as_windows(list(fitted)), as_windows(unseen), counts)
