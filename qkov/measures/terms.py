"""The terms of a description, whose weighted sum is a head's score for a destination and a source.

"A on B" is A's query times B's key. "Before" is the token before the destination, "previous" the
one before the source, and "mean" what a layer reads for any token. Weights are in this order.
"""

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


class Term(NamedTuple):
    name: str
    rung: int
    source: int | None = None  # the kind of resting token that it scores. None is the text
    destination: int | None = None  # the kind of resting token from which it counts. None is any


DISTANCES = (0, 1, 2, 3, 4, 6, 9, 14, 22, 36)  # between these, a score is linear in log distance
TERMS = (
    *(Term(f"{distance} back", POSITION) for distance in DISTANCES),
    Term("farther back", POSITION),
    Term("mean on mean", POSITION),
    Term("mean on resting", POSITION, source=FIRST),
    Term("resting", POSITION, source=FIRST),
    Term("resting by position", POSITION, source=FIRST),
    Term("mean on source", TOKEN),
    Term("destination on mean", TOKEN),
    Term("destination on source", TOKEN),
    Term("destination on resting", TOKEN, source=FIRST),
    Term("rare source", TOKEN),
    Term("rare destination on resting", TOKEN, source=FIRST),
    Term("source is destination", TOKEN),
    Term("the same, if rare", TOKEN),
    Term("mean on previous", PREVIOUS_TOKEN),
    Term("destination on previous", PREVIOUS_TOKEN),
    Term("before on mean", PREVIOUS_TOKEN),
    Term("before on source", PREVIOUS_TOKEN),
    Term("before on previous", PREVIOUS_TOKEN),
    Term("before on resting", PREVIOUS_TOKEN, source=FIRST),
    Term("previous is destination", PREVIOUS_TOKEN),
    Term("that match, if rare", PREVIOUS_TOKEN),
    Term("that match, two long", PREVIOUS_TOKEN),
    Term("source is before", PREVIOUS_TOKEN),
    Term("both pairs are equal", PREVIOUS_TOKEN),
)


def terms_for(n_kinds: int, has_passing_kind: bool) -> list[Term]:
    """TERMS, and then those of each further kind of resting token.

    Such a token is scored as the first one is. It also has attention of its own to give.
    Heads may rest on other kinds only "until passing": until the first passing one has come.
    """
    terms = list(TERMS)
    for kind in range(FIRST + 1, n_kinds):
        terms += [term._replace(source=kind) for term in TERMS if term.source == FIRST]
        terms += [Term("resting", POSITION, source, destination=kind) for source in (FIRST, kind)]
    if has_passing_kind:  # which is the last
        for kind in range(n_kinds - 1):
            terms.append(Term("until passing", POSITION, source=kind))
            terms.append(Term("until passing, by position", POSITION, source=kind))
    return terms
