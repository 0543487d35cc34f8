"""Other words for a word's place: those that the model would write there, or a user's own."""

import re
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache

import numpy as np
import torch
from jaxtyping import Bool, Float
from numpy.typing import NDArray
from torch import Tensor

from qkov.analyses.prompts.trace.text import Replacement, TracedText
from qkov.analyses.prompts.trace.words import Word
from qkov.circuits.vocabulary import Vocabulary
from qkov.engine.sampling import FEW_STARTS, TokenDrawer

TEMPERATURE = 0.7  # at 1, many draws are rare tokens that no writer would put there
SPARE = 3  # times as many beginnings of a longer word are drawn, since few of them go on well
LONE_BYTE = re.compile(r"\\x[89a-f][0-9a-f]|<0x[89A-F][0-9A-F]>")  # as a label has it


class Kind(IntEnum):
    """What a token begins with, after any space."""

    CAPITAL = 0
    SMALL = 1
    CASELESS = 2
    BYTE = 3  # of a character that takes several tokens
    DIGIT = 4
    MARK = 5
    SPECIAL = 6


def _kind(label: str) -> Kind:
    text = label.removeprefix(" ")
    first = text[:1]
    if first.isalpha():
        return Kind.CAPITAL if first.isupper() else Kind.SMALL if first.islower() else Kind.CASELESS
    return Kind.DIGIT if first.isdigit() else Kind.BYTE if LONE_BYTE.match(text) else Kind.MARK


@lru_cache(maxsize=1)
def _looks(vocabulary: Vocabulary) -> tuple[NDArray[np.bool_], NDArray[np.int64]]:
    """Whether each token has a leading space, and its kind."""
    kinds = np.array(list(map(_kind, vocabulary.labels)))
    kinds[list(vocabulary.special)] = Kind.SPECIAL
    return np.array([label.startswith(" ") for label in vocabulary.labels]), kinds


def _alike(
    vocabulary: Vocabulary, token: int, begins_word: bool, is_ascii: bool
) -> Bool[Tensor, " vocab"]:
    """The tokens that may take this one's place. Within a word, any letter may follow."""
    has_space, kinds = _looks(vocabulary)
    is_letter = kinds <= (Kind.SMALL if is_ascii else Kind.BYTE)
    is_same_kind = is_letter if is_letter[token] and not begins_word else kinds == kinds[token]
    return torch.as_tensor(is_same_kind & (has_space == has_space[token]))


def _first_logits(text: TracedText, words: Sequence[Word]) -> Float[Tensor, "word vocab"]:
    """For each word's first token. With no BOS, a text is taken to start a new line."""
    model = text.model
    before = text.own.recording.final[0, [word.start - 1 for word in words]]
    if starts_text := [place for place, word in enumerate(words) if not word.start]:
        before[starts_text] = model(model.vocabulary.pieces("\n"))[-1]
    return model.logits(before)


def _next_logits(text: TracedText, word: Word, begun: Tensor) -> Float[Tensor, "row vocab"]:
    end = word.start + begun.shape[1]
    texts = text.with_replacements(word._replace(end=end), begun.tolist())
    positions = torch.arange(word.start, end)
    runs = (text.run(some, positions) for some in texts.split(text.rows_together(len(positions))))
    finals = [run.recording.final[:, end - 1 - int(run.positions[0])] for run in runs]
    return text.model.logits(torch.cat(finals))


def _drawn(text: TracedText, word: Word, first_logits: Tensor, count: int) -> list[Replacement]:
    """A beam search with Gumbel noise, which draws no replacement twice."""
    vocabulary = text.model.vocabulary
    generator = torch.Generator().manual_seed(word.start + count)
    drawer = TokenDrawer(len(first_logits), generator, FEW_STARTS)
    starts = sorted({word.start, *(one.start for one in text.words if word.covers(one))})
    begun = torch.zeros(1, 0, dtype=torch.long)
    log_p = torch.zeros(1)
    for position in range(word.start, word.end):
        own = text.ids[position]
        logits = _next_logits(text, word, begun) if begun.numel() else first_logits[None]
        extended = log_p[:, None] + (logits / TEMPERATURE).log_softmax(-1)
        is_alike = _alike(vocabulary, own, position in starts, word.text.isascii())
        extended.masked_fill_(~is_alike, -torch.inf)
        if position + 1 in (*starts, word.end):  # a word ends here, and must not be the text's own
            start = max(start for start in starts if start <= position)
            is_own = (begun[:, start - word.start :] == text.tokens[:, start:position]).all(1)
            extended[is_own, own] = -torch.inf
        width = count if position + 1 == word.end else SPARE * count
        noisy = drawer.noise(len(extended)).add_(extended).flatten()
        best = noisy.topk(min(width, len(noisy)))
        places = best.indices[best.values > -torch.inf]
        if not len(places):
            return []
        rows, tokens = torch.unravel_index(places, extended.shape)
        begun = torch.cat([begun[rows], tokens[:, None]], dim=1)
        log_p = extended[rows, tokens]
    may_be_broken = vocabulary.splits_a_character(text.ids[word.start : word.end])
    drawn: list[Replacement] = begun.tolist()
    return [one for one in drawn if may_be_broken or not vocabulary.splits_a_character(one)]


def draw_replacements(
    text: TracedText, words: Sequence[Word], count: int
) -> dict[Word, list[Replacement]]:
    """At most so many for each word, with its look and as many tokens."""
    logits = _first_logits(text, words)
    return {word: _drawn(text, word, row, count) for word, row in zip(words, logits, strict=True)}
