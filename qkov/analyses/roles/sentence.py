"""What is said of each head: where it looks, and what it writes.

Each clause gives a number that was measured on text that nothing was fitted on, or in a run of the
changed model. What has no such number is not said.
"""

from collections.abc import Collection, Sequence
from typing import Protocol

import pandas as pd

from qkov.circuits.vocabulary import quote
from qkov.measures.thresholds import BROAD, DESCRIBED

MOSTLY = 0.5  # of a head's attention
SAME_TOKEN = 0.1  # the share of tokens that must move themselves
NOT_KNOWN = "Which tokens it reads is not known: no broad rule holds."


class Measured(Protocol):
    """What the other stages measured of a head. A missing score is NaN, and passes no threshold."""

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
    example: Sequence[str]


def _near(head: Measured) -> list[str]:
    shares = {
        "the current token": head.on_current,
        "the previous token": head.on_previous,
        "the last three tokens": head.on_last_three,
    }
    clear = [f"gives {what} {share:.0%}" for what, share in shares.items() if share >= MOSTLY]
    return clear[:1]


def _rule(rule: Rule) -> str:
    pair = list(map(quote, rule.example))
    example = f", as when {pair[0]} read {pair[1]}" if pair else ""
    expected = rule.covers * rule.baseline / rule.attention
    share = f"{rule.covers:.0%} (against {expected:.0%} by distance)"
    return f"spends {share} on one rule: it {rule.text}{example}"


def _looks(head: Measured, rules: Sequence[Rule]) -> list[str]:
    """`rules` are those that hold, the most telling first. All shares have one denominator."""
    if pd.isna(head.on_resting):  # there was too little text to hold any out
        return []
    broad = [rule for rule in rules if rule.covers >= BROAD]
    clauses = [*_near(head), *map(_rule, broad[:1])]
    rests = head.on_resting >= MOSTLY
    opening = [f"Resting tokens get {head.on_resting:.0%} of its attention."] if rests else []
    if not clauses:
        return [*opening, NOT_KNOWN]
    whole = "the remainder" if rests else "its attention on the text"
    return [*opening, f"Of {whole}, it {', and '.join(clauses)}."]


def _on_random_tokens(head: Measured, roles: Collection[str]) -> list[str]:
    if "induction" not in roles:
        return []
    return [
        f"In repeated random tokens, gives what followed the earlier copy {head.induction:.0%}."
    ]


def _example(head: Measured) -> list[str]:
    return [
        f"Made to read {quote(head.tried_word)}, it {verb} {' and '.join(map(quote, outputs))}."
        for verb, outputs in (("raises", head.raises), ("lowers", head.lowers))
        if len(outputs)
    ]


def _table(head: Measured) -> str:
    holds = f"Its OV table holds (row trust {head.row_trust:.2f})"
    if head.maps:
        return f"{holds}, and maps the {head.maps} pairs."
    if head.topk_self >= SAME_TOKEN:
        return f"{holds}, and {head.topk_self:.0%} of tokens are among their own most raised."
    if head.bottomk_self >= SAME_TOKEN:
        return f"{holds}, and {head.bottomk_self:.0%} of tokens are among their own most lowered."
    return f"{holds}."


def _writes(head: Measured) -> list[str]:
    if pd.isna(head.row_trust):
        return []
    if head.row_trust < DESCRIBED:
        trust = min(head.row_trust, DESCRIBED - 0.01)  # or it would round up to the threshold
        return [
            f"What it raises is not known: its OV table does not hold (row trust {trust:z.2f})."
        ]
    return [_table(head), *_example(head)]


def sentence(head: Measured, rules: Sequence[Rule], roles: Collection[str]) -> str:
    sentences = [*_looks(head, rules), *_on_random_tokens(head, roles), *_writes(head)]
    return " ".join(sentences) or "Nothing is known of it: the corpus is too small."
