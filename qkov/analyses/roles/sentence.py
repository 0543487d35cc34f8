"""One sentence for each head: where it looks, what it does with that, and how sure this is."""

from collections.abc import Collection
from typing import Any

import pandas as pd

from qkov.circuits.components import Head
from qkov.measures.thresholds import DESCRIBED, DIRECT
from qkov.store.table import HEAD

MOSTLY, CLEARLY = 0.5, 0.7  # of attention
ADDS_TRUST = 0.1  # a rung that adds this much has a say in where the head looks
LEAST_SHARE = 0.05  # of what a later head reads
READS_WITH = {"Q": "queries", "K": "keys", "V": "values"}
TARGETS = {
    "induction": "the token after an earlier copy of the current one",
    "previous-token": "the previous token",
    "duplicate-token": "earlier copies of the current token",
}


def main_readers(links: pd.DataFrame) -> "pd.Series[str]":
    """For each head that is a large part of what another reads: "the keys of L5H1"."""
    links = links[links["share"] >= LEAST_SHARE].sort_values(
        "share", ascending=False, kind="stable"
    )
    best = links.drop_duplicates(["from_layer", "from_head"])
    readers = zip(best["kind"], map(Head, best["to_layer"], best["to_head"]), strict=True)
    index = pd.MultiIndex.from_frame(best[["from_layer", "from_head"]], names=list(HEAD))
    return pd.Series([f"the {READS_WITH[kind]} of {head}" for kind, head in readers], index, object)


def _looks(head: Any, roles: Collection[str]) -> str:
    targets = [phrase for role, phrase in TARGETS.items() if role in roles]
    if head.on_itself >= MOSTLY / (2 if "duplicate-token" in roles else 1):
        targets.append("the current token")
    is_clear = max(head.induction, head.previous_token, head.duplicate_token) >= CLEARLY
    if pd.notna(head.favours) and not is_clear:
        targets.append(head.favours)
    if not targets and head.near_text >= MOSTLY:
        targets.append("the last three tokens")
    if targets:
        return f"attends to {' or to '.join(targets)}"
    if not head.trust >= DESCRIBED:
        return "picks tokens by their context"
    if head.trust - head.trust_token >= ADDS_TRUST:
        return "picks tokens by what comes before them"
    if head.trust_token - head.trust_position >= ADDS_TRUST:
        return "picks tokens by what they are"
    return "on ordinary text attends mostly by distance"


def _writes(head: Any, roles: Collection[str]) -> str:
    feeds = f"feeds {head.feeds}" if pd.notna(head.feeds) else "feeds later layers"
    if head.maps:
        return f"turns a word into its partner in the {head.maps} pairs"
    copies = "raises" if "copying" in roles else "lowers" if "suppressing" in roles else ""
    exactly = head.topk_self if copies == "raises" else head.bottomk_self
    action = f"{copies} {'the token that it reads' if exactly >= 0.1 else 'tokens of that kind'}"
    if head.direct_share < DIRECT or (head.direct_share < MOSTLY and not copies):
        return f"{feeds}, though its own table {action}" if copies else feeds
    return action if copies else "raises other tokens than the one that it reads"


def sentence(head: Any, roles: Collection[str]) -> str:
    looks = _looks(head, roles)
    if head.bos_attention >= CLEARLY:
        looks = f"mostly rests on the start token, otherwise {looks}"
    text = f"{looks[0].upper()}{looks[1:]}, and {_writes(head, roles)}"
    if head.trust < DESCRIBED:
        trust = min(head.trust, DESCRIBED - 0.01)  # or it would round up to the threshold
        return f"{text}; it is poorly described (trust {trust:.2f}), so treat this as a hint."
    return f"{text}."
