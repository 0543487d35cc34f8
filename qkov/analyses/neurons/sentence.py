"""A neuron in words. Tokens are quoted as JSON quotes them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from qkov.circuits.vocabulary import in_words, quote
from qkov.measures.neurons import CONTEXT, FIRING, TRUSTED

NAMED = 3  # tokens of a table
LEAST_SHARE = 0.25  # for the table of the previous token, or of earlier ones, to be named
LEAST_ENTROPY_CHANGE = 0.1  # in nats
MOSTLY_THE_SAME = 0.8  # of the likeliest tokens


class Reading(NamedTuple):
    trust: float
    peak: float
    shares: Mapping[str, float]  # by table
    tokens: Mapping[str, Sequence[str]]  # each table's top ones


class Writing(NamedTuple):
    raises: Sequence[str]  # when it fires
    lowers: Sequence[str]
    entropy_change: float
    same_top: float


def distinct(tokens: Iterable[str], most: int = NAMED) -> list[str]:
    """The first few that differ in more than their case and a space."""
    first_of: dict[str, str] = {}
    for token in tokens:
        first_of.setdefault(token.strip().lower() or token, token)
    return list(first_of.values())[:most]


def _some(tokens: Iterable[str], conjunction: str, most: int = NAMED) -> str:
    return in_words(list(map(quote, distinct(tokens, most))), conjunction)


def responds_to(reading: Reading) -> str:
    if abs(reading.peak) <= FIRING:
        return "never fired on the text"
    if reading.trust < TRUSTED:
        return CONTEXT
    strongest = max(reading.shares, key=reading.shares.__getitem__)
    named = [
        name for name, share in reading.shares.items() if share >= LEAST_SHARE or name == strongest
    ]
    most = NAMED if len(named) == 1 else NAMED - 1
    forms = {"token": "{}", "previous": "after {}", "earlier": "with {} earlier"}
    parts = [forms[name].format(_some(reading.tokens[name], "or", most)) for name in named]
    return f"reads {'' if 'token' in named else 'a token '}{', '.join(parts)}"


def _writes(writing: Writing) -> str:
    ways = {"raises": writing.raises, "lowers": writing.lowers}
    if said := [f"{verb} {_some(tokens, 'and')}" for verb, tokens in ways.items() if tokens]:
        return f"It {', and '.join(said)}."
    if abs(writing.entropy_change) >= LEAST_ENTROPY_CHANGE and writing.same_top >= MOSTLY_THE_SAME:
        how = "less" if writing.entropy_change > 0 else "more"
        return (
            f"It raises no token, but makes the model {how} sure: with its peak added, the entropy "
            f"moves by {writing.entropy_change:+.2f}, and {writing.same_top:.0%} of the top "
            "guesses stay."
        )
    return "No token stands out in what it writes."


def sentence(reading: Reading, writing: Writing) -> str:
    brief = responds_to(reading)
    opening = "No table describes it: it" if brief == CONTEXT else "It"
    return f"{opening} {brief}. {_writes(writing)}"
