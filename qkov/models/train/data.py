"""From text to a tokenizer and batches. A batch depends on the seed and the step alone."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from qkov.inputs.documents import read_blocks
from qkov.models.train.recipe import BOS, Recipe
from qkov.runtime.errors import QkovError

Ids = NDArray[np.int64]
BOS_ID = 0
IGNORED = -100  # torch's cross entropy skips this target
HELD_OUT_EVERY = 50  # windows
LEAST_WINDOWS = 4
REPEATS_EVERY = 8  # rows of a batch of text, after an induction warm-up
LEAST_FRESH = 4  # random tokens before the copying starts
# The warm-up starts with short sequences of few distinct tokens, and its second half widens both.
FIRST_POOL = 128
FIRST_LENGTH = 32
WARM_UP_SAVING = 4  # its batches have so many times fewer tokens than those of text
JUMP = 0.4  # how often a copied run ends, and another begins elsewhere


def _blocks(files: list[Path], column: str | None) -> Iterator[str]:
    for file in files:
        yield from read_blocks(file, column)


def train_tokenizer(files: list[Path], vocab: int, column: str | None = None) -> Tokenizer:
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
    tokenizer.train_from_iterator(list(_blocks(files, column)), trainer)
    return tokenizer


class SplitText(NamedTuple):
    train: Ids
    held_out: Ids  # whole windows, one per row


def split_text(
    files: list[Path], tokenizer: Tokenizer, context: int, column: str | None = None
) -> SplitText:
    """Hold out every fiftieth window, so that every part of the text is in both sets."""
    encoded = [tokenizer.encode(block).ids for block in _blocks(files, column)]
    ids = np.concatenate([np.zeros(0, int), *encoded])  # there may be no block at all
    n_windows = len(ids) // context
    if n_windows < LEAST_WINDOWS:
        raise QkovError(
            f"The text has {len(ids):,} tokens, and --context {context} needs "
            f"{LEAST_WINDOWS * context:,} at least. Give more text, or a shorter context."
        )
    windows = ids[: n_windows * context].reshape(n_windows, context)
    is_held_out = np.arange(n_windows) % HELD_OUT_EVERY == 1
    return SplitText(train=windows[~is_held_out].ravel(), held_out=windows[is_held_out])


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
    n_fresh = rng.integers(LEAST_FRESH, length // 2 + 1, size=rows)
    every_row = np.arange(rows)
    source = n_fresh  # the place that each row copies from
    for place in range(LEAST_FRESH, length):
        is_copy = place >= n_fresh
        must_jump = (source + 1 >= n_fresh) | (place == n_fresh)
        jumps = (rng.random(rows) < JUMP) | must_jump
        source = np.where(jumps, rng.integers(n_fresh), source + 1)
        tokens[:, place] = np.where(is_copy, tokens[every_row, source], tokens[:, place])
        targets[:, place] = np.where(is_copy & ~jumps, tokens[:, place], IGNORED)
    return after_bos(tokens), targets


def _warm_up_batch(
    rng: np.random.Generator, recipe: Recipe, vocab: int, step: int
) -> tuple[Ids, Ids]:
    widening = max(0.0, 2 * step / recipe.induction_warmup - 1)  # from 0 to 1 in the second half
    pool_size = int(FIRST_POOL * (vocab / FIRST_POOL) ** widening)
    length = int(FIRST_LENGTH * (recipe.context / FIRST_LENGTH) ** widening)
    length = min(length, recipe.context)
    shuffled = np.random.default_rng(recipe.seed).permutation(_all_but_bos(vocab))
    rows = max(1, recipe.batch * recipe.context // (WARM_UP_SAVING * length))
    return _repeats(rng, rows, length, shuffled[:pool_size])


def _all_but_bos(vocab: int) -> Ids:
    return np.arange(BOS_ID + 1, vocab)


def batch(text: SplitText, recipe: Recipe, vocab: int, step: int) -> tuple[Ids, Ids]:
    """Inputs and targets for one step."""
    rng = np.random.default_rng([recipe.seed, step])
    if step < recipe.induction_warmup:
        return _warm_up_batch(rng, recipe, vocab, step)
    starts = rng.integers(len(text.train) - recipe.context + 1, size=(recipe.batch, 1))
    targets = text.train[starts + np.arange(recipe.context)]
    inputs = after_bos(targets)
    if recipe.induction_warmup:
        rows = max(1, recipe.batch // REPEATS_EVERY)
        inputs[:rows], targets[:rows] = _repeats(rng, rows, recipe.context, _all_but_bos(vocab))
    return inputs, targets
