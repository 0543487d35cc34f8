"""Markdown documents from Jinja templates: the filters that they use, and their layout."""

import re
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from qkov.measures.thresholds import DESCRIBED
from qkov.report.tokens import LEGEND, code, codes
from qkov.store.run import records

Values = dict[str, Any]  # what a template is filled with
WRAP = re.compile(r" *\n(?!\||- ) *")


def number(value: Any, form: str = ".2f") -> str:
    if pd.isna(value):
        return "n/a"
    text = format(value, form)
    return text if text.strip("+-0.%") else format(0.0, form)  # never "-0.00"


def signed(value: Any) -> str:
    return number(value, "+.2f")


def probability(value: Any) -> str:
    return number(value, ".1e" if pd.notna(value) and 0 < value < 1e-4 else ".4f")


def large(count: float) -> str:
    for size, word in ((1e12, "trillion"), (1e9, "billion"), (1e6, "million")):
        if count >= size:
            return f"{count / size:#.3g}".rstrip(".") + f" {word}"
    return f"{count:,.0f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(items: Iterable[str], most: int = 6) -> str:
    """As in "a, b and c". A long list ends with how many more there are."""
    names = list(items)
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]])) or "none"


def commas(value: float) -> str:
    return f"{value:,.0f}"


def names(heads: Iterable[Any], most: int = 6) -> str:
    return listing((head.name for head in heads), most)


def phrase(text: str) -> str:
    """`code` for a name or a sentence, whose inner spaces need no mark."""
    return code(text, spaces=False)


def anchor(section: object) -> str:
    """The name that GitHub gives to a section's first heading."""
    title = next(line for line in str(section).splitlines() if line.startswith("## "))
    return re.sub(r"[^\w -]", "", title[3:].lower()).replace(" ", "-")


def each(items: Iterable[Any], macro: Callable[[Any], str]) -> list[str]:
    """Jinja's own `map` takes only the name of a filter."""
    return [macro(item) for item in items]


FILTERS = (
    *(code, codes, phrase, records, listing, names, each, anchor),
    *(number, signed, probability, large, commas, counted),
)


@cache
def templates(folder: Path) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update({function.__name__: function for function in FILTERS})
    environment.globals.update(LEGEND=LEGEND, DESCRIBED=DESCRIBED)
    return environment


def tidy(text: str) -> str:
    """Undo a template's wrapping, and leave out the tables that have no rows.

    A blank line ends a block. Within one, a line continues the line above, unless its very first
    characters are the "|" of a table's row or the "- " of a list's item.
    """
    blocks = (WRAP.sub(" ", block.strip()) for block in re.split(r"\n *\n", text))
    kept = (block for block in blocks if block and not re.fullmatch(r"\|.*\n[-|: ]+", block))
    return "\n\n".join(kept) + "\n"
