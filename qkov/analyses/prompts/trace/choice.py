"""A user's choice of word, and their own replacements: each the other word, or the whole text."""

from collections.abc import Sequence
from typing import NamedTuple

from qkov.analyses.prompts.trace.words import Word, named_stretches, spelling, stretch, words_of
from qkov.circuits.vocabulary import TextIds, Vocabulary, quote
from qkov.runtime.errors import QkovError

MOST_CONTRASTS = 64
Contrast = str | list[int]


class Choice(NamedTuple):
    stretches: Sequence[Word] = ()  # that the user's word may mean
    contrasts: Sequence[Contrast] = ()
    key: str = "contrast"  # what messages call those


def _as_whole_text(vocabulary: Vocabulary, ids: TextIds, contrast: Contrast) -> list[int] | None:
    """It is one if it has as many tokens as the text, and some of the same words."""
    other = contrast
    if isinstance(other, str):
        before = vocabulary.start if ids[:1] == vocabulary.start else []
        other = [*before, *vocabulary.encode(other)]
    shared = {token for token, theirs in zip(ids, other, strict=False) if token == theirs}
    return other if len(other) == len(ids) and shared - vocabulary.special else None


def _differing(ids: list[int], other: list[int]) -> list[int]:
    return [position for position, token in enumerate(ids) if token != other[position]]


def _differing_words(
    vocabulary: Vocabulary, ids: TextIds, contrasts: Sequence[Contrast], key: str
) -> Word | None:
    """From the first to the last word in which those that are whole texts differ from the text."""
    texts = filter(None, (_as_whole_text(vocabulary, ids, one) for one in contrasts))
    positions = {position for other in texts for position in _differing(ids, other)}
    words = [one for one in words_of(vocabulary, ids) if positions & set(range(one.start, one.end))]
    if not words:
        return None
    start, end = words[0].start, words[-1].end
    if ids.template.intersection(range(start, end)):
        raise QkovError(f"{key} differs from the text in several messages. Change only one.")
    return stretch(vocabulary, ids, start, end)


def _replacement(
    vocabulary: Vocabulary, ids: TextIds, word: Word, contrast: Contrast, key: str
) -> list[int]:
    own = ids[word.start : word.end]
    name = quote(contrast if isinstance(contrast, str) else spelling(vocabulary, contrast))
    if other := _as_whole_text(vocabulary, ids, contrast):
        if any(not word.start <= position < word.end for position in _differing(ids, other)):
            raise QkovError(
                f"{key}: {name:.80} differs from the text outside {quote(word.text)}. Change only "
                "that word, or name a span that holds every difference."
            )
        tokens = other[word.start : word.end]
    elif isinstance(contrast, str):
        lacks_space = word.text.startswith(" ") and not contrast[:1].isspace()
        tokens = vocabulary.pieces(" " * lacks_space + contrast)
    else:
        tokens = contrast
    if tokens == own:
        raise QkovError(f"{key}: {name:.80} is what the text has already. Give another word.")
    if len(tokens) != len(own):
        cut, own_cut = ("|".join(vocabulary.labels[t] for t in some) for some in (tokens, own))
        raise QkovError(
            f"{key}: {name:.80} has {len(tokens)} tokens ({quote(cut):.80}), but the word that it "
            f"replaces has {len(own)} ({quote(own_cut)}). Give another of as many tokens, name "
            "another word or span, or give a whole text with as many tokens as this one."
        )
    return tokens


def given_replacements(
    vocabulary: Vocabulary, ids: TextIds, word: Word, contrasts: Sequence[Contrast], key: str
) -> list[list[int]]:
    """Each once, so that none is both searched on and held out."""
    replacements = (_replacement(vocabulary, ids, word, one, key) for one in contrasts)
    return list(map(list, dict.fromkeys(map(tuple, replacements))))


def checked_choice(
    vocabulary: Vocabulary,
    ids: TextIds,
    word: object,
    contrasts: Sequence[Contrast],
    keys: tuple[str, str] = ("word", "contrast"),
) -> Choice:
    """As far as it can be checked before the model runs. `keys` name the two for messages."""
    word_key, key = keys
    if len(contrasts) > MOST_CONTRASTS:
        raise QkovError(f"{key} has {len(contrasts):,} items, but the limit is {MOST_CONTRASTS}.")
    if word is None or word == "":
        differing = _differing_words(vocabulary, ids, contrasts, key)
        stretches = [differing] if differing else []
    else:
        stretches = named_stretches(vocabulary, ids, word, word_key)
    if len(stretches) == 1:
        given_replacements(vocabulary, ids, stretches[0], contrasts, key)
    return Choice(stretches, contrasts, key)
