"""Showing tokens and users' text so that nothing is invisible, and nothing turns into markup."""

import re
import string
import unicodedata
from collections.abc import Iterable

MARKS = {" ": "␣", "\n": "↵", "\t": "⇥"}
LEGEND = "In tokens, ␣ is a space, ↵ a line break and ⇥ a tab; `\\xf0` is a lone byte."
RIGHT_TO_LEFT = ("R", "AL")  # Unicode's classes of letters that would reorder a table's row
ESCAPE = re.compile(r"\\u([0-9a-f]{4})|\\U(000[0-9a-f]{5})")  # what `escaped` writes


def escaped(character: str) -> str:
    point = ord(character)
    return f"\\u{point:04x}" if point <= 0xFFFF else f"\\U{point:08x}"


def _shown(character: str) -> str:
    if character in MARKS:
        return MARKS[character]
    looks_like_a_mark = character in MARKS.values()
    reorders = unicodedata.bidirectional(character) in RIGHT_TO_LEFT
    if looks_like_a_mark or reorders or not character.isprintable():
        return escaped(character)
    return character


def visible(text: str, spaces: bool = True) -> str:
    """Safe for a terminal. With `spaces` false, as for a sentence, only outer spaces are marked."""
    shown = "".join(map(_shown, text))
    inner = shown.strip("␣")
    if spaces or not inner:
        return shown
    return shown.replace(inner, inner.replace("␣", " "), 1)


def unmarked(shown: str) -> str:
    """The text that `visible` shows so."""

    def unescaped(escape: re.Match[str]) -> str:
        digits = escape[1] or escape[2]
        return chr(int(digits, 16))

    characters = {ord(mark): character for character, mark in MARKS.items()}
    return ESCAPE.sub(unescaped, shown.translate(characters))


def _as_html(character: str) -> str:
    return f"&#{ord(character)};" if character in string.punctuation else character


def code(text: str, spaces: bool = True) -> str:
    """Markdown for literal text, which stays whole inside a table cell too."""
    shown = visible(text, spaces)
    fits_backticks = shown and "`" not in shown and "|" not in shown
    if fits_backticks:
        return f"`{shown}`"
    return f"<code>{''.join(map(_as_html, shown))}</code>"


def codes(tokens: Iterable[str]) -> str:
    return " ".join(map(code, tokens))
