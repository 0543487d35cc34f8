"""All that the other stages measured of one head."""

from collections.abc import Sequence
from typing import Protocol


class Measured(Protocol):
    """A score that could not be measured is NaN, and so passes no threshold."""

    layer: int
    head: int

    # Where it looks, as shares of its attention
    induction: float
    previous_token: float
    duplicate_token: float  # on earlier copies, in random tokens
    on_copies: float  # on earlier copies, in text
    on_resting: float
    on_current: float  # these three are shares of the rest
    on_previous: float
    on_last_three: float
    near_weights: float  # on the last three tokens, from positions alone
    near_text: float  # on the last three tokens, in text
    is_induction: bool
    is_positional: bool

    # What it writes
    copy_score: float
    topk_self: float
    bottomk_self: float
    row_trust: float
    tried_word: str
    raises: Sequence[str]  # when it was made to read that word
    lowers: Sequence[str]
    maps: str  # the relation that it knows, or ""


class Rule(Protocol):
    """A row of describe/rules."""

    text: str
    attention: float
    baseline: float
    covers: float
