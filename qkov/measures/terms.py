"""The terms of a description, whose weighted sum is a head's score for a destination and a source.

"A on B" is A's query times B's key. "Before" is the token before the destination, "previous" the
one before the source, and "mean" what a layer reads for any token. Weights are in this order.
"""

from typing import NamedTuple


class Term(NamedTuple):
    name: str
    on_resting: bool = (
        False  # whether it scores the first token, where idle heads rest, or the text
    )


DISTANCES = (0, 1, 2, 3, 4, 6, 9, 14, 22, 36)  # between these, a score is linear in log distance
POSITION_TERMS = (
    *(Term(f"{distance} back") for distance in DISTANCES),
    Term("farther back"),
    Term("mean on mean"),
    Term("mean on BOS", on_resting=True),
    Term("BOS", on_resting=True),
    Term("BOS by position", on_resting=True),
)
TOKEN_TERMS = (
    Term("mean on source"),
    Term("destination on mean"),
    Term("destination on source"),
    Term("destination on BOS", on_resting=True),
    Term("rare source"),
    Term("rare destination on BOS", on_resting=True),
    Term("source is destination"),
    Term("the same, if rare"),
)
PREVIOUS_TERMS = (
    Term("mean on previous"),
    Term("destination on previous"),
    Term("before on mean"),
    Term("before on source"),
    Term("before on previous"),
    Term("before on BOS", on_resting=True),
    Term("previous is destination"),
    Term("that match, if rare"),
    Term("that match, two long"),
    Term("source is before"),
    Term("both pairs are equal"),
)
TERMS = (*POSITION_TERMS, *TOKEN_TERMS, *PREVIOUS_TERMS)

# A head is described three times, from ever more of the terms. This is how many each rung uses.
RUNGS = {
    "position": len(POSITION_TERMS),
    "token": len(POSITION_TERMS) + len(TOKEN_TERMS),
    "previous token": len(TERMS),
}
TOP_RUNG = len(RUNGS) - 1
