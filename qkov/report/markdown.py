"""Markdown documents from Jinja templates: the filters that they use, and their layout."""

import json
import math
import re
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Protocol

import jinja2
import pandas as pd

from qkov.circuits.vocabulary import in_words
from qkov.measures.thresholds import DESCRIBED
from qkov.report.tokens import LEGEND, code, codes, visible
from qkov.store.run import records

Values = dict[str, object]  # what a template is filled with

TINY_PROBABILITY = 1e-4  # anything less would be 0 to four places
NUMBER_WORDS = {"trillion": 1e12, "billion": 1e9, "million": 1e6}
MOST_LISTED = 6

BLANK_LINE = re.compile(r"\n *\n")
WRAP = re.compile(r" *\n(?!\||- ) *")  # a line break before anything but a row or a list's item
MARKUP = re.compile(r"[\\`*_\[\]<>|&~$]")
QUOTED = re.compile(r'("(?:[^"\\]|\\.)*")')  # a string as JSON writes it
EMPTY_TABLE = re.compile(r"\|.*\n[-|: ]+")  # a header and its rule


class Named(Protocol):
    """A row of any table about heads."""

    name: str


def number(value: float | None, form: str = ".2f") -> str:
    if pd.isna(value):
        return "n/a"
    text = format(value, form)
    rounds_to_zero = not text.strip("+-0.%")
    return format(0.0, form) if rounds_to_zero else text  # never "-0.00"


def signed(value: float | None) -> str:
    return number(value, "+.2f")


def probability(value: float | None) -> str:
    is_tiny = pd.notna(value) and 0 < value < TINY_PROBABILITY
    return number(value, ".1e" if is_tiny else ".4f")


def perplexity(loss: float) -> str:
    return commas(math.exp(loss))


def commas(value: float) -> str:
    return f"{value:,.0f}"


def large(count: float) -> str:
    """A count to three digits, such as 2.53 billion."""
    for word, size in NUMBER_WORDS.items():
        if count >= size:
            three_digits = f"{count / size:#.3g}".rstrip(".")
            return f"{three_digits} {word}"
    return commas(count)


def counted(count: int, noun: str) -> str:
    ending = "" if count == 1 else "s"
    return f"{count:,} {noun}{ending}"


def listing(items: Iterable[str], most: int = MOST_LISTED) -> str:
    """The items as in "a, b and c". A long list ends with how many more there are."""
    words = list(items)
    if len(words) > most:
        kept = words[: most - 1]
        words = [*kept, f"{len(words) - len(kept)} more"]
    return in_words(words)


def names(heads: Iterable[Named], most: int = MOST_LISTED) -> str:
    return listing((head.name for head in heads), most)


def phrase(text: str) -> str:
    """`code` for a name or a sentence, whose inner spaces need no mark."""
    return code(text, spaces=False)


def _without_markup(text: str) -> str:
    return MARKUP.sub(lambda mark: f"&#{ord(mark[0])};", text)


def prose(text: str) -> str:
    """Words that may hold a user's own, such as a template's slot. Nothing in them is markup."""
    return _without_markup(visible(text, spaces=False))


def words_and_tokens(sentence: str) -> list[str]:
    """In turn, of a sentence in which each quoted string is a token."""
    parts = QUOTED.split(sentence)
    parts[1::2] = map(json.loads, parts[1::2])
    return parts


def with_tokens(sentence: str) -> str:
    """`prose` for such a sentence."""
    parts = words_and_tokens(sentence)
    parts[::2] = map(_without_markup, parts[::2])
    parts[1::2] = map(code, parts[1::2])
    return "".join(parts)


def anchor(section: object) -> str:
    """The name that GitHub gives to a section's first heading."""
    heading = next(line for line in str(section).splitlines() if line.startswith("## "))
    title = heading.removeprefix("## ").lower()
    return re.sub(r"[^\w -]", "", title).replace(" ", "-")


def each(items: Iterable[object], macro: Callable[[object], str]) -> list[str]:
    """Jinja's own `map` takes only the name of a filter."""
    return [macro(item) for item in items]


TEXT_FILTERS = (code, codes, phrase, prose, with_tokens, anchor)
LIST_FILTERS = (records, listing, names, each)
NUMBER_FILTERS = (number, signed, probability, perplexity, large, commas, counted)


@cache
def templates(folder: Path) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    for function in (*TEXT_FILTERS, *LIST_FILTERS, *NUMBER_FILTERS):
        environment.filters[function.__name__] = function
    environment.globals.update(LEGEND=LEGEND, DESCRIBED=DESCRIBED)
    return environment


def tidy(text: str) -> str:
    """Undo a template's wrapping, and leave out the tables that have no rows.

    A blank line ends a block. Within one, a line continues the line above, unless its very first
    characters are the "|" of a table's row or the "- " of a list's item.
    """
    blocks = [WRAP.sub(" ", block.strip()) for block in BLANK_LINE.split(text)]
    kept = [block for block in blocks if block and not EMPTY_TABLE.fullmatch(block)]
    return "\n\n".join(kept) + "\n"
