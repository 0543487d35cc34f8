"""One sentence for each head: where it looks, what it does with that, and how sure this is."""

from collections.abc import Collection

import pandas as pd

from qkov.analyses.roles.head import Measured
from qkov.circuits.components import Head
from qkov.measures.thresholds import DESCRIBED, DIRECT
from qkov.store.run import records
from qkov.store.table import HEAD

MOSTLY = 0.5  # of a head's attention, or of its effect
CLEARLY = 0.7
ADDS_TRUST = 0.1  # a rung that adds this much has a say in where the head looks
LEAST_SHARE = 0.05  # of what a later head reads
SAME_TOKEN = 0.1  # the share of tokens that must move themselves, and not only their kind
READS_WITH = {"Q": "queries", "K": "keys", "V": "values"}
TARGETS = {
    "induction": "the token after an earlier copy of the current one",
    "previous-token": "the previous token",
    "duplicate-token": "earlier copies of the current token",
}


def main_readers(links: pd.DataFrame) -> "pd.Series[str]":
    """For each head that is a large part of what another reads: "the keys of L5H1"."""
    large = links[links["share"] >= LEAST_SHARE]
    largest_first = large.sort_values("share", ascending=False, kind="stable")
    best = largest_first.drop_duplicates(["from_layer", "from_head"])
    readers = [
        f"the {READS_WITH[link.kind]} of {Head(link.to_layer, link.to_head)}"
        for link in records(best)
    ]
    feeders = pd.MultiIndex.from_frame(best[["from_layer", "from_head"]], names=list(HEAD))
    return pd.Series(readers, index=feeders, dtype=object)


def _targets(head: Measured, roles: Collection[str]) -> list[str]:
    """What the head attends to, as far as that has a name."""
    targets = [phrase for role, phrase in TARGETS.items() if role in roles]
    # A head that looks for copies of the current token shares its attention with them.
    enough_on_itself = MOSTLY / 2 if "duplicate-token" in roles else MOSTLY
    if head.on_itself >= enough_on_itself:
        targets.append("the current token")
    is_clear = max(head.induction, head.previous_token, head.duplicate_token) >= CLEARLY
    if pd.notna(head.favours) and not is_clear:
        targets.append(head.favours)
    if not targets and head.near_text >= MOSTLY:
        targets.append("the last three tokens")
    return targets


def _chooses_by(head: Measured) -> str:
    """For a head with no named target: what its description needs to know."""
    is_described = head.trust >= DESCRIBED
    if not is_described:
        return "picks tokens by their context"
    if head.trust - head.trust_token >= ADDS_TRUST:
        return "picks tokens by what comes before them"
    if head.trust_token - head.trust_position >= ADDS_TRUST:
        return "picks tokens by what they are"
    return "on ordinary text attends mostly by distance"


def _looks(head: Measured, roles: Collection[str]) -> str:
    targets = _targets(head, roles)
    looks = f"attends to {' or to '.join(targets)}" if targets else _chooses_by(head)
    if head.bos_attention >= CLEARLY:
        return f"mostly stays on resting tokens, otherwise {looks}"
    return looks


def _copying(head: Measured, roles: Collection[str]) -> str:
    """What its OV table does to the token that it reads, or "" if it does nothing clear."""

    def moved(share_of_tokens: float) -> str:
        return "the token that it reads" if share_of_tokens >= SAME_TOKEN else "tokens of that kind"

    if "copying" in roles:
        return f"raises {moved(head.topk_self)}"
    if "suppressing" in roles:
        return f"lowers {moved(head.bottomk_self)}"
    return ""


def _writes(head: Measured, roles: Collection[str]) -> str:
    if head.maps:
        return f"turns a word into its partner in the {head.maps} pairs"
    feeds = f"feeds {head.feeds}" if pd.notna(head.feeds) else "feeds later layers"
    copying = _copying(head, roles)
    if not copying:
        if head.direct_share < MOSTLY:
            return feeds
        return "raises other tokens than the one that it reads"
    if head.direct_share < DIRECT:
        return f"{feeds}, though its own table {copying}"
    return copying


def sentence(head: Measured, roles: Collection[str]) -> str:
    clauses = f"{_looks(head, roles)}, and {_writes(head, roles)}"
    text = clauses[0].upper() + clauses[1:]  # `capitalize` would lower the names of heads
    if head.trust < DESCRIBED:
        trust = min(head.trust, DESCRIBED - 0.01)  # or it would round up to the threshold
        return f"{text}; it is poorly described (trust {trust:.2f}), so treat this as a hint."
    return f"{text}."
