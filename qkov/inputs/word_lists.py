"""A template's lists of words: written out, as a range of numbers, or as a stretch of a list."""

import re
from dataclasses import dataclass
from typing import Annotated

from pydantic import BeforeValidator

from qkov.params.reading import did_you_mean
from qkov.params.values import Text, text

RANGE = re.compile(r"(?P<first>[0-9]{1,9}) ?\.\. ?(?P<last>[0-9]{1,9})")
MOST_IN_RANGES = 100_000  # of all a file's ranges together
BOUNDS = ("after", "from", "before", "up_to")


def _numbers(written: re.Match[str]) -> range:
    return range(int(written["first"]), int(written["last"]) + 1)


def _range_in(value: object) -> re.Match[str] | None:
    return RANGE.fullmatch(value) if isinstance(value, str) else None


def _words(value: object) -> list[str]:
    if written := _range_in(value):
        if not _numbers(written):
            raise ValueError(f"has {value}, but a range counts upwards. Swap its ends.")
        return [str(number).zfill(len(written["first"])) for number in _numbers(written)]
    if not isinstance(value, list) or not value:
        raise ValueError("must be a list of words, such as [Ann, Bob], or a range, such as 00..99.")
    return list(dict.fromkeys(map(text, value)))


def _with_short_ranges(lists: object) -> object:
    """Refuse ranges with too many numbers, before any of them is written out."""
    ranges = map(_range_in, lists.values() if isinstance(lists, dict) else ())
    total = sum(len(_numbers(written)) for written in ranges if written)
    if total > MOST_IN_RANGES:
        raise ValueError(
            f"has {total:,} numbers in ranges, but the limit is {MOST_IN_RANGES:,}. Shorten them."
        )
    return lists


WordLists = Annotated[
    dict[Text, Annotated[list[str], BeforeValidator(_words)]],
    BeforeValidator(_with_short_ranges),
]


@dataclass(frozen=True)
class Stretch:
    """A set of answers: `each`, with its slot filled by every word between the bounds in turn."""

    each: str
    bounds: dict[str, str]  # by the keys of BOUNDS


def read_stretch(mapping: dict[object, object]) -> Stretch:
    texts = {}
    for key, value in mapping.items():
        if key not in ("each", *BOUNDS):
            raise ValueError(f"has the key {key}. {did_you_mean(key, ('each', *BOUNDS))}")
        try:
            texts[str(key)] = text(value)
        except ValueError as error:
            raise ValueError(f"has the key {key}, which {error}") from None
    if "each" not in texts:
        raise ValueError('needs the key each, as in {each: " {month}", after: "{month}"}.')
    each = texts.pop("each")
    return Stretch(each, bounds=texts)


def within(words: list[str], bounds: dict[str, str]) -> list[str]:
    """The words between the bounds, in the list's own order. Each bound is one of the words."""
    start = 0
    stop = len(words)
    for key, word in bounds.items():
        cut = words.index(word) + (key in ("after", "up_to"))
        if key in ("after", "from"):
            start = max(start, cut)
        else:
            stop = min(stop, cut)
    return words[start:stop]
