"""The terms of a description, whose weighted sum is a head's score for a destination and a source.

A term is a feature of the two tokens, times a fitted weight. The weights are stored in the order of
`terms_for`, so that order is part of the stored format.
"""

from enum import Enum, auto
from typing import NamedTuple

# A head is described three times, each time with the terms of one more rung.
RUNGS = ("position", "token", "previous token")
POSITION, TOKEN, PREVIOUS_TOKEN = range(len(RUNGS))
TOP_RUNG = PREVIOUS_TOKEN
PASSING = "passing"  # the top rung, once it is told where a run has passing long streams
# Its trials in which values are described: beside the real patterns, and with described ones.
VALUES = "values"
WHOLE_HEADS = "whole heads"
WITH_VALUES = (VALUES, WHOLE_HEADS)
FIRST = 0  # the kind of resting token that every model has: the first of the window
# Between these distances, a score is linear in log distance.
DISTANCES = (0, 1, 2, 3, 4, 6, 9, 14, 22, 36)


class Query(Enum):
    """The part of a layer's input that a query is taken from."""

    MEAN = auto()  # what the layer reads for any token
    DESTINATION = auto()
    BEFORE = auto()  # the token before the destination


class Key(Enum):
    """The part of a layer's input that a key is taken from."""

    MEAN = auto()
    SOURCE = auto()
    PREVIOUS = auto()  # the token before the source
    RESTING = auto()  # the mean of the term's kind of resting token


class Product(NamedTuple):
    query: Query
    key: Key


class Distance(NamedTuple):
    """1 at one of DISTANCES, and falling to 0 at its neighbours."""

    back: int


class Plain(Enum):
    """A feature that needs no weights of the model: only positions, equal tokens and rarity."""

    FARTHER_BACK = auto()  # than the last of DISTANCES
    CONSTANT = auto()
    LOG_POSITION = auto()  # of the destination
    RARE_SOURCE = auto()
    RARE_DESTINATION = auto()
    DUPLICATE = auto()  # the source is a copy of the destination
    RARE_DUPLICATE = auto()
    DUPLICATE_PAIR = auto()  # and the tokens before the two are equal too
    INDUCTION = auto()  # the source follows a copy of the destination
    RARE_INDUCTION = auto()
    INDUCTION_PAIR = auto()  # it follows a copy of the last two tokens
    SOURCE_IS_BEFORE = auto()  # it is a copy of the token before the destination
    UNTIL_PASSING = auto()  # no passing resting token has come yet
    UNTIL_PASSING_BY_POSITION = auto()


Feature = Distance | Product | Plain


class Term(NamedTuple):
    feature: Feature
    rung: int
    source: int | None = None  # the kind of resting token that it scores. None is the text
    destination: int | None = None  # the kind of resting token from which it counts. None is any


TERMS = (
    *(Term(Distance(back), POSITION) for back in DISTANCES),
    Term(Plain.FARTHER_BACK, POSITION),
    Term(Product(Query.MEAN, Key.MEAN), POSITION),
    Term(Product(Query.MEAN, Key.RESTING), POSITION, source=FIRST),
    Term(Plain.CONSTANT, POSITION, source=FIRST),
    Term(Plain.LOG_POSITION, POSITION, source=FIRST),
    Term(Product(Query.MEAN, Key.SOURCE), TOKEN),
    Term(Product(Query.DESTINATION, Key.MEAN), TOKEN),
    Term(Product(Query.DESTINATION, Key.SOURCE), TOKEN),
    Term(Product(Query.DESTINATION, Key.RESTING), TOKEN, source=FIRST),
    Term(Plain.RARE_SOURCE, TOKEN),
    Term(Plain.RARE_DESTINATION, TOKEN, source=FIRST),
    Term(Plain.DUPLICATE, TOKEN),
    Term(Plain.RARE_DUPLICATE, TOKEN),
    Term(Product(Query.MEAN, Key.PREVIOUS), PREVIOUS_TOKEN),
    Term(Product(Query.DESTINATION, Key.PREVIOUS), PREVIOUS_TOKEN),
    Term(Product(Query.BEFORE, Key.MEAN), PREVIOUS_TOKEN),
    Term(Product(Query.BEFORE, Key.SOURCE), PREVIOUS_TOKEN),
    Term(Product(Query.BEFORE, Key.PREVIOUS), PREVIOUS_TOKEN),
    Term(Product(Query.BEFORE, Key.RESTING), PREVIOUS_TOKEN, source=FIRST),
    Term(Plain.INDUCTION, PREVIOUS_TOKEN),
    Term(Plain.RARE_INDUCTION, PREVIOUS_TOKEN),
    Term(Plain.INDUCTION_PAIR, PREVIOUS_TOKEN),
    Term(Plain.SOURCE_IS_BEFORE, PREVIOUS_TOKEN),
    Term(Plain.DUPLICATE_PAIR, PREVIOUS_TOKEN),
)


def terms_for(n_kinds: int, has_passing_kind: bool) -> list[Term]:
    """TERMS, and then those of each further kind of resting token.

    Such a token is scored as the first one is. It also has attention of its own to give.
    Heads may rest on other kinds only "until passing": until the first passing one has come.
    """
    terms = list(TERMS)
    for kind in range(FIRST + 1, n_kinds):
        terms += [term._replace(source=kind) for term in TERMS if term.source == FIRST]
        terms += [Term(Plain.CONSTANT, POSITION, source, kind) for source in (FIRST, kind)]
    if has_passing_kind:  # which is the last
        for kind in range(n_kinds - 1):
            terms.append(Term(Plain.UNTIL_PASSING, POSITION, source=kind))
            terms.append(Term(Plain.UNTIL_PASSING_BY_POSITION, POSITION, source=kind))
    return terms
