"""The text that heads are described on: pieces of the corpus stage's windows."""

from typing import NamedTuple

import torch
from jaxtyping import Int
from torch import Tensor

from qkov.analyses.describe.params import DescribeParams
from qkov.measures.corpus import Corpus
from qkov.measures.spread import evenly_spread
from qkov.models.run.model import Model

Windows = Int[Tensor, "window pos"]
HELD_OUT_EVERY = 6


class Split(NamedTuple):
    fitted: Windows
    held_out: Windows


def spread_over(windows: Windows, tokens: int, least_windows: int = 1) -> Windows:
    """Windows from all through the text, with about so many tokens in all."""
    wanted = max(least_windows, tokens // windows.shape[1])
    return windows[evenly_spread(len(windows), wanted)]


def cut_into_windows(model: Model, corpus: Corpus, params: DescribeParams) -> Windows:
    """The corpus's windows in pieces of `describe.window`, with repeats left out."""
    start = model.vocabulary.start
    text = torch.as_tensor(corpus.windows[:, len(start) :])
    length = min(params.window - len(start), text.shape[1])
    pieces = text.unfold(dimension=1, size=length, step=length).flatten(0, 1)
    distinct = dict.fromkeys(tuple(start + piece) for piece in pieces.tolist())
    return spread_over(torch.tensor(list(distinct)), params.tokens, least_windows=HELD_OUT_EVERY)


def hold_out(windows: Windows) -> Split:
    is_held_out = torch.arange(len(windows)) % HELD_OUT_EVERY == 1
    return Split(fitted=windows[~is_held_out], held_out=windows[is_held_out])
