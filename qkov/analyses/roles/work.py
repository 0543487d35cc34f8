import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from qkov.analyses.roles.params import RolesParams
from qkov.analyses.roles.sentence import main_readers, sentence
from qkov.analyses.roles.tables import EVIDENCE, HEADS
from qkov.store.run import records
from qkov.store.table import HEAD, Rows

INPUTS = (*EVIDENCE, "corpus_stats/attention", "describe/links", "relations/heads")


def _one_way(relations: pd.DataFrame) -> dict[tuple[int, int], dict[str, str]]:
    """The relations that a head maps one way, and best of all heads, the longest first.

    An association is no role: nearly every copying head ties a word to its plural.
    """
    found: dict[tuple[int, int], dict[str, str]] = defaultdict(dict)
    is_best = relations["accuracy"] == relations.groupby("relation")["accuracy"].transform("max")
    known = relations[is_best & (relations["verdict"] == "one way")]
    for x in records(known.sort_values("chance", kind="stable")):
        name = re.sub(r"[\W_]+", "-", x.relation).strip("-") or "relation"  # safe in any sentence
        found[x.layer, x.head][name] = (
            f"{x.accuracy:.0%} of {name} pairs, and {x.reversed:.0%} turned round"
        )
    return found


def _roles(head: Any, relations: dict[str, str], params: RolesParams) -> dict[str, str]:
    """Every role that the head qualifies for. Behaviour comes first, as the stronger evidence."""
    copy = f"copy score {head.copy_score:+.2f}"
    on_copies = np.fmax(head.duplicate_token, head.on_copies)  # of random tokens, or in text
    tests = {
        "induction": (head.is_induction, f"induction score {head.induction:.2f}"),
        "previous-token": (
            head.previous_token >= params.previous_token,
            f"{head.previous_token:.2f} of attention one token back",
        ),
        "duplicate-token": (
            on_copies >= params.duplicate_token,
            f"{on_copies:.2f} of attention on earlier copies",
        ),
        "positional": (
            head.is_positional,
            f"on the last three tokens, {head.near_weights:.2f} of attention from positions alone "
            f"and {head.near_text:.2f} on text",
        ),
        **{name: (True, evidence) for name, evidence in relations.items()},
        "suppressing": (head.copy_score <= params.suppressing, copy),
        "copying": (head.copy_score >= params.copying, copy),
    }
    return {role: evidence for role, (passed, evidence) in tests.items() if passed}


def analyse(tables: Mapping[str, pd.DataFrame], params: RolesParams) -> Iterator[Rows]:
    """`tables` has those that INPUTS names."""
    heads = pd.concat([tables[name].set_index(list(HEAD)) for name in EVIDENCE], axis=1)
    own = tables["corpus_stats/attention"].query("distance == 0")
    heads["on_itself"] = own.set_index(list(HEAD))["attention"]
    heads["feeds"] = main_readers(tables["describe/links"])
    maps = _one_way(tables["relations/heads"])
    heads["maps"] = [next(iter(maps[head]), "") for head in heads.index]
    found = [
        _roles(x, maps[head], params) for head, x in zip(heads.index, records(heads), strict=True)
    ]
    heads["role"] = [next(iter(roles), "none found") for roles in found]
    heads["also"] = [", ".join(list(roles)[1:]) for roles in found]
    heads["evidence"] = ["; ".join(roles.values()) for roles in found]
    heads["sentence"] = list(map(sentence, records(heads), found))
    yield HEADS.rows(heads.reset_index())
