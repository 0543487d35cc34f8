"""A text's words, and the stretch of it that a user names."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import NamedTuple

from qkov.circuits.vocabulary import TextIds, Vocabulary, quote
from qkov.runtime.errors import QkovError

UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")
MOST_PIECES = 8  # tokens that hold no whole number of characters until they are put together
POSITIONS = re.compile(r"@(-?[0-9]{1,9})(?::(-?[0-9]{1,9})?)?")
MOST_NAMED = 12


class Word(NamedTuple):
    """A stretch of tokens. It is one word unless a user chose it."""

    start: int
    end: int  # one past its last token
    text: str

    def covers(self, other: "Word") -> bool:
        return self.start <= other.start and other.end <= self.end


def spelling(vocabulary: Vocabulary, tokens: Sequence[int]) -> str:
    """Their text, with any space before it."""
    if any(vocabulary.splits_a_character([token]) for token in tokens):
        return vocabulary.continuation(vocabulary.encode("."), list(tokens))
    return "".join(vocabulary.labels[token] for token in tokens)


def _is_text(vocabulary: Vocabulary, ids: TextIds, start: int, end: int) -> bool:
    """Whether a stretch is free of special tokens, and of those that a chat's template wrote."""
    is_of_template = not ids.template.isdisjoint(range(start, end))
    return vocabulary.special.isdisjoint(ids[start:end]) and not is_of_template


def _pieces(vocabulary: Vocabulary, ids: TextIds) -> Iterator[Word]:
    """Each token of text, or the tokens that together hold whole characters."""
    start = 0
    while start < len(ids):
        ends = range(start + 1, min(start + MOST_PIECES, len(ids)) + 1)
        end = next((end for end in ends if not vocabulary.splits_a_character(ids[start:end])), None)
        end = end or start + 1
        if _is_text(vocabulary, ids, start, end):
            yield Word(start, end, spelling(vocabulary, ids[start:end]))
        start = end


def _is_spelling(character: str) -> bool:
    """Whether it is a letter or an accent, of a script that has spaces between its words."""
    is_letter = unicodedata.category(character)[0] in "LM"
    return is_letter and not unicodedata.name(character, "").startswith(UNSPACED_SCRIPTS)


def _continues(word: Word, piece: Word) -> bool:
    if word.end != piece.start or not (word.text and piece.text):
        return False
    seam = word.text[-1] + piece.text[0]
    return seam.isdigit() or all(map(_is_spelling, seam))


def words_of(vocabulary: Vocabulary, ids: TextIds) -> list[Word]:
    """Each word, number or mark. Special tokens, such as BOS, and a template's are in none."""
    words: list[Word] = []
    for piece in _pieces(vocabulary, ids):
        if words and _continues(words[-1], piece):
            words[-1] = Word(words[-1].start, piece.end, words[-1].text + piece.text)
        else:
            words.append(piece)
    return words


def stretch(vocabulary: Vocabulary, ids: TextIds, start: int, end: int) -> Word:
    return Word(start, end, spelling(vocabulary, ids[start:end]))


def _spelt(vocabulary: Vocabulary, ids: TextIds, text: str) -> list[Word]:
    """Wherever the text stands as whole words, or failing that, as whole tokens."""
    for units in (words_of(vocabulary, ids), list(_pieces(vocabulary, ids))):
        found = []
        for place, first in enumerate(units):
            spelt = ""
            for last in units[place:]:
                spelt += last.text
                if spelt == text or (first.text.strip() and spelt.strip() == text.strip()):
                    found.append(Word(first.start, last.end, spelt))
                if len(spelt.strip()) >= len(text.strip()):
                    break
        if found:
            return found
    return []


def _bounds(given: object, n_tokens: int) -> tuple[int, int | None] | None:
    """From 0. A single position has no end."""
    if isinstance(given, str) and (match := POSITIONS.fullmatch(given)):
        end = int(match[2]) if match[2] else None
        given = slice(int(match[1]), end) if ":" in given else int(match[1])
    if isinstance(given, range | slice) and given.step in (None, 1):
        given = (given.start or 0, n_tokens if given.stop is None else given.stop)
    bounds = list(given) if isinstance(given, tuple | list) and len(given) == 2 else [given]
    numbers = [int(bound) for bound in bounds if isinstance(bound, Integral)]
    if len(numbers) < len(bounds):
        return None
    start, *end_if_any = (bound + n_tokens * (bound < 0) for bound in numbers)
    return start, next(iter(end_if_any), None)


def named_stretches(vocabulary: Vocabulary, ids: TextIds, given: object, key: str) -> list[Word]:
    """For a word's text, a position or a span. Text may stand in several places."""
    words = words_of(vocabulary, ids)
    found = _spelt(vocabulary, ids, given) if isinstance(given, str) and given else []
    if not found and (bounds := _bounds(given, len(ids))):
        start, end = bounds
        if end is None:
            found = [word for word in words if word.start <= start < word.end]
        elif 0 <= start < end <= len(ids):
            found = [stretch(vocabulary, ids, start, end)]
    found = [one for one in found if _is_text(vocabulary, ids, one.start, one.end)]
    if found:
        return found
    some = ", ".join(f"{quote(word.text)} at {word.start}" for word in words[:MOST_NAMED])
    more = " and more" if len(words) > MOST_NAMED else ""
    raise QkovError(
        f"{key}: {given!r:.60} names no word of this text, which has {some or 'none'}{more}. Give "
        'a word as it is spelt there, a position such as "@3", or a span such as "@3:5".'
    )
