"""From text to a tokenizer and batches. A batch depends on the seed and the step alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from qkov.inputs.documents import read_blocks
from qkov.models.train.recipe import BOS, Recipe
from qkov.runtime.errors import QkovError

Ids = NDArray[np.int64]
BOS_ID = 0
IGNORED = -100  # torch's cross entropy skips this target
HELD_OUT_EVERY = 50
REPEATS_EVERY = 8
JUMP = 0.4  # how often a copied run ends, and another begins elsewhere


def _blocks(files: list[Path]) -> Iterator[str]:
    for file in files:
        yield from read_blocks(file)


def train_tokenizer(files: list[Path], vocab: int) -> Tokenizer:
    """Byte-level BPE, like GPT-2's: a word carries the space before it."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocab,
        special_tokens=[BOS],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    # The trainer would swallow an error raised while it iterates, so read everything first.
    tokenizer.train_from_iterator(list(_blocks(files)), trainer)
    return tokenizer


@dataclass(frozen=True)
class Text:
    train: Ids
    held_out: Ids  # whole windows, one per row


def split_text(files: list[Path], tokenizer: Tokenizer, context: int) -> Text:
    """Hold out every fiftieth window, so that every part of the text is in both sets."""
    ids = np.concatenate([np.zeros(0, int), *(tokenizer.encode(b).ids for b in _blocks(files))])
    count = len(ids) // context
    if count < 4:
        raise QkovError(
            f"The text has {len(ids):,} tokens, and --context {context} needs {4 * context:,} "
            "at least. Give more text, or a shorter context."
        )
    windows = ids[: count * context].reshape(count, context)
    held = np.arange(count) % HELD_OUT_EVERY == 1
    return Text(windows[~held].ravel(), windows[held])


def after_bos(targets: Ids) -> Ids:
    """The inputs whose next tokens are `targets`."""
    return np.pad(targets[:, :-1], ((0, 0), (1, 0)), constant_values=BOS_ID)


def _repeats(rng: np.random.Generator, rows: int, length: int, pool: Ids) -> tuple[Ids, Ids]:
    """Random tokens, then short runs copied from them, scored only inside a run.

    Whole periodic repeats can be predicted from a blur of many earlier tokens, and models learn
    that instead. After a jump, only the current token says what comes next.
    """
    tokens = np.stack([rng.choice(pool, length, replace=len(pool) < length) for _ in range(rows)])
    targets = np.full_like(tokens, IGNORED)
    fresh = rng.integers(4, length // 2 + 1, size=rows)
    row, source = np.arange(rows), fresh
    for place in range(4, length):
        jump = (rng.random(rows) < JUMP) | (source + 1 >= fresh) | (place == fresh)
        source = np.where(jump, rng.integers(fresh), source + 1)
        tokens[:, place] = np.where(place >= fresh, tokens[row, source], tokens[:, place])
        targets[:, place] = np.where((place >= fresh) & ~jump, tokens[:, place], IGNORED)
    return after_bos(tokens), targets


def batch(text: Text, recipe: Recipe, vocab: int, step: int) -> tuple[Ids, Ids]:
    """Inputs and targets for one step."""
    rng = np.random.default_rng([recipe.seed, step])
    every_token = np.arange(1, vocab)
    if step < recipe.induction_warmup:
        # Short sequences of few distinct tokens at first; the second half widens both.
        widening = max(0.0, 2 * step / recipe.induction_warmup - 1)
        size = int(128 * (vocab / 128) ** widening)
        length = min(recipe.context, int(32 * (recipe.context / 32) ** widening))
        pool = np.random.default_rng(recipe.seed).permutation(every_token)[:size]
        return _repeats(rng, max(1, recipe.batch * recipe.context // (4 * length)), length, pool)
    starts = rng.integers(len(text.train) - recipe.context + 1, size=(recipe.batch, 1))
    targets = text.train[starts + np.arange(recipe.context)]
    inputs = after_bos(targets)
    if recipe.induction_warmup:
        rows = max(1, recipe.batch // REPEATS_EVERY)
        inputs[:rows], targets[:rows] = _repeats(rng, rows, recipe.context, every_token)
    return inputs, targets
