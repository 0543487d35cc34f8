"""A neuron in words. Tokens are quoted as JSON quotes them.

What it responds to is quoted from its passages, where a run showed it. The tables only say which
tokens of a passage matter: about half of their own top tokens do not make a neuron fire alone.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from qkov.circuits.vocabulary import in_words, quote
from qkov.measures.neurons import CONTEXT, TRUSTED

NAMED = 3  # tokens or phrases
LEAST_SHARE = 0.25  # from which a table matters
LEAST_ENTROPY_CHANGE = 0.1  # in nats
MOSTLY_THE_SAME = 0.8  # of the likeliest tokens


class Reading(NamedTuple):
    trust: float
    shares: Mapping[str, float]  # by table
    places: Sequence[Sequence[str]]  # the previous token and the token, where it fired most


class Writing(NamedTuple):
    raises: Sequence[str]  # when it fires
    lowers: Sequence[str]
    entropy_change: float
    same_top: float


def distinct(tokens: Iterable[str]) -> list[str]:
    """The first few that differ in more than their case and a space."""
    first_of: dict[str, str] = {}
    for token in tokens:
        first_of.setdefault(token.strip().lower() or token, token)
    return list(first_of.values())[:NAMED]


def _some(tokens: Iterable[str], conjunction: str) -> str:
    return in_words(list(map(quote, distinct(tokens))), conjunction)


def responds_to(reading: Reading) -> str:
    if not reading.places:
        return "never fired on the text"
    if reading.trust < TRUSTED:
        return CONTEXT
    mattering = {name for name, share in reading.shares.items() if share >= LEAST_SHARE}
    previous, tokens = zip(*reading.places, strict=True)
    if "previous" not in mattering:
        where = f"on {_some(tokens, 'and')}"
    elif "token" in mattering:
        where = f"at the end of {_some(map(''.join, reading.places), 'and')}"
    else:
        where = f"just after {_some(previous, 'and')}"
    return f"fired most {where}{', helped by earlier words' if 'earlier' in mattering else ''}"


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
