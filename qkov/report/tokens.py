"""Showing tokens and users' text so that nothing is invisible, and nothing turns into markup."""

import re
import string
import unicodedata
from collections.abc import Iterable

MARKS = {" ": "␣", "\n": "↵", "\t": "⇥"}
LEGEND = "In tokens, ␣ is a space, ↵ a line break and ⇥ a tab; `\\xf0` is a lone byte."


def escaped(character: str) -> str:
    point = ord(character)
    return f"\\u{point:04x}" if point <= 0xFFFF else f"\\U{point:08x}"


def visible(text: str, spaces: bool = True) -> str:
    """Safe for a terminal. With `spaces` false, as for a sentence, only outer spaces are marked."""

    def show(character: str) -> str:
        hidden = not character.isprintable() or unicodedata.bidirectional(character) in ("R", "AL")
        if character in MARKS:
            return MARKS[character]
        return escaped(character) if hidden or character in MARKS.values() else character

    shown = "".join(map(show, text))
    if spaces or not (inner := shown.strip("␣")):
        return shown
    return shown.replace(inner, inner.replace("␣", " "), 1)


def unmarked(shown: str) -> str:
    """The text that `visible` shows so."""
    plain = shown.translate({ord(mark): character for character, mark in MARKS.items()})
    return re.sub(r"\\(u[0-9a-f]{4}|U000[0-9a-f]{5})", lambda x: chr(int(x[1][1:], 16)), plain)


def code(text: str, spaces: bool = True) -> str:
    """Markdown for literal text, which stays whole inside a table cell too."""
    shown = visible(text, spaces)
    if shown and not {"`", "|"} & set(shown):
        return f"`{shown}`"
    return (
        f"<code>{''.join(f'&#{ord(c)};' if c in string.punctuation else c for c in shown)}</code>"
    )


def codes(tokens: Iterable[str]) -> str:
    return " ".join(map(code, tokens))
