"""All that the other stages measured of one head."""

from typing import Protocol


class Measured(Protocol):
    """A score that could not be measured is NaN, and so passes no threshold."""

    layer: int
    head: int

    # Where it looks, as shares of its attention
    induction: float
    previous_token: float
    duplicate_token: float  # on earlier copies, in random tokens
    on_copies: float  # the same, in text
    on_itself: float
    bos_attention: float
    near_weights: float  # on the last three tokens, from positions alone
    near_text: float  # the same, on text
    favours: str | None  # in words, the kind of token that it prefers
    is_induction: bool
    is_positional: bool

    # How well it is described from position, with the two tokens, and with those before them
    trust_position: float
    trust_token: float
    trust: float

    # What it writes
    copy_score: float
    topk_self: float
    bottomk_self: float
    direct_share: float
    feeds: str | None  # in words, its main reader
    maps: str  # the relation that it knows, or ""
