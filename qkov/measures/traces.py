"""When a trace has a story to tell."""

from enum import StrEnum

LEAST_DROP = 1.0  # in log-odds, for a word to be traced
ENOUGH = 0.9  # of the drop: a trace is the fewest steps that keep so much
LEAST_KEPT = 0.7  # or no few heads are said to carry the word


class Verdict(StrEnum):
    CARRIED = "carried"
    NO_FEW_HEADS = "no few heads"
    NO_WORD = "no word"  # the word's drop is too small
    UNSTEADY = "unsteady"  # it is large, but not on the replacements that were held out
    LAST_WORD = "last word"  # which needs no head to carry it
