"""How far the prediction falls when a word is replaced: its *drop*.

A replacement that breaks the grammar lowers any answer. So a drop is the mean over the more fluent
half of those that were drawn: the ones after which the rest of the text is likeliest.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from qkov.analyses.prompts.trace.replacements import draw_replacements
from qkov.analyses.prompts.trace.text import PerRow, Replacement, TracedText
from qkov.analyses.prompts.trace.words import Word
from qkov.engine.edits import Edit, Spot
from qkov.engine.effects import strongest

DRAWN = 6  # replacements of each word
FLUENT_TOKENS = 32  # after the word, by which a replacement's fluency is judged
BATCH_TOKENS = 192  # the words of one batch all run from the first one's position
# Past so many tokens to run, gradients choose the words, and at least so many.
RUN_TOKENS = 3000
LEAST_WORDS = 8


class Drop(NamedTuple):
    drop: float  # NaN if the vocabulary has no other word of that look
    replacements: list[Replacement]  # the most fluent first. An estimate has none


class Replaced(NamedTuple):
    word: Word
    tokens: Replacement


class Judged(NamedTuple):
    word: Word
    tokens: Replacement
    loss: float  # on the tokens after the word
    score: float  # the metric, or NaN if the run stopped before the text's end


def scores_with(text: TracedText, word: Word, replacements: Sequence[Replacement]) -> PerRow:
    """The metric with each of these in the word's place."""
    positions = text.positions_from(word.start)
    texts = text.with_replacements(word, replacements).split(text.rows_together(len(positions)))
    return torch.cat([text.scores(text.run_to_metric(some, positions)) for some in texts])


def _judged_until(text: TracedText, word: Word) -> int:
    return min(len(text.ids), word.end + FLUENT_TOKENS)


def _batches(text: TracedText, rows: Sequence[Replaced]) -> Iterator[list[Replaced]]:
    """The rows are in the text's order."""
    batch: list[Replaced] = []
    for row in rows:
        n_positions = _judged_until(text, row.word) - (batch or [row])[0].word.start
        if batch and (1 + len(batch)) * text.n_run(n_positions) > BATCH_TOKENS:
            yield batch
            batch = []
        batch.append(row)
    if batch:
        yield batch


def _judged(text: TracedText, batch: list[Replaced]) -> list[Judged]:
    texts = torch.cat([text.with_replacements(word, [tokens]) for word, tokens in batch])
    run = text.run(texts, torch.arange(batch[0].word.start, _judged_until(text, batch[-1].word)))
    bounds = torch.tensor([(word.end, _judged_until(text, word)) for word, _ in batch])
    predicted = run.positions + 1
    rows, places = ((predicted >= bounds[:, :1]) & (predicted < bounds[:, 1:])).nonzero().T
    losses = torch.zeros(len(batch))
    if len(rows):
        each = text.model.losses(run.recording.final[rows, places], texts[rows, predicted[places]])
        losses.index_add_(0, rows, each)
    reaches_end = int(predicted[-1]) == len(text.ids)
    scores = text.scores(run) if reaches_end else torch.full_like(losses, torch.nan)
    columns = zip(batch, losses.tolist(), scores.tolist(), strict=True)
    return [Judged(*row, loss, score) for row, loss, score in columns]


def _drop(text: TracedText, word: Word, judged: list[Judged]) -> Drop:
    fluent = sorted(judged, key=lambda one: one.loss)[: math.ceil(len(judged) / 2)]
    replacements = [one.tokens for one in fluent]
    scores = torch.tensor([one.score for one in fluent])
    if scores.isnan().any():
        scores = scores_with(text, word, replacements)
    return Drop(text.score - float(scores.mean()), replacements)


def measured_drops(text: TracedText, words: Sequence[Word], n_drawn: int) -> dict[Word, Drop]:
    drawn = draw_replacements(text, sorted(words), n_drawn)
    rows = [Replaced(word, tokens) for word in drawn for tokens in drawn[word]]
    judged = [one for batch in _batches(text, rows) for one in _judged(text, batch)]
    return {word: _drop(text, word, [one for one in judged if one.word == word]) for word in drawn}


def _estimated_drops(text: TracedText) -> dict[Word, float]:
    """To first order, if every head found the text's mean value in the place of a word's own.

    The gradient is taken with all values half way to that mean. In the text itself it is near 0
    wherever the model is sure.
    """
    in_words = [position for word in text.words for position in range(word.start, word.end)]

    def beyond_mean(values: Tensor) -> Tensor:
        return values - values[..., in_words, :].mean(-2, keepdim=True)

    halving = [
        Edit(Spot("value", layer), lambda values: values - beyond_mean(values) / 2)
        for layer in range(text.n_layers)
    ]
    edits = [edit.only_where(text.own.is_word[:, None]) for edit in halving]
    falls = torch.zeros(len(text.ids))
    for (_, layer), half_way in text.own.gradients(text.metric, "value", edits=edits).items():
        falls += (beyond_mean(text.own.recording.value[layer]) * half_way.gradient).sum((0, 1, 3))
    return {word: float(falls[word.start : word.end].sum()) for word in text.words}


def _cost(text: TracedText, word: Word) -> int:
    """The tokens that are run for its drop."""
    judged = text.n_run(_judged_until(text, word) - word.start)
    tail = text.n_run(len(text.ids) - word.start)
    return DRAWN * judged + (DRAWN // 2 * tail if tail > judged else 0)


def word_drops(text: TracedText) -> dict[Word, Drop]:
    """Of every word, in the text's order."""
    if not text.words:
        return {}
    if sum(_cost(text, word) for word in text.words) <= RUN_TOKENS or not text.n_layers:
        return measured_drops(text, text.words, DRAWN)
    estimates = _estimated_drops(text)
    last = text.words[-1]
    chosen = [last]
    spent = 0
    for word in strongest({word: size for word, size in estimates.items() if word != last}):
        spent += _cost(text, word)
        if len(chosen) > LEAST_WORDS and spent > RUN_TOKENS:
            break
        chosen.append(word)
    unrun = {word: Drop(size, []) for word, size in estimates.items()}
    return unrun | measured_drops(text, chosen, DRAWN)
