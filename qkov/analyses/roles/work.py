"""Gathering each head's scores, and naming the roles that they qualify it for."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from qkov.analyses.roles.params import RolesParams
from qkov.analyses.roles.schema import EVIDENCE, HEADS
from qkov.analyses.roles.sentence import Measured, sentence
from qkov.circuits.components import Head
from qkov.store.run import records
from qkov.store.table import HEAD, Rows

Roles = dict[str, str]  # each role's evidence in words, the main role first

INPUTS = (*EVIDENCE, "describe/rules", "relations/heads")


def _as_role(relation: str) -> str:
    """A pairs file's name, made safe for any sentence."""
    return re.sub(r"[\W_]+", "-", relation).strip("-") or "relation"


def _relation_roles(relations: pd.DataFrame) -> dict[Head, Roles]:
    """The relations that a head maps one way, and best of all heads, the longest first.

    An association is no role: nearly every copying head ties a word to its plural.
    """
    is_best = relations["accuracy"] == relations.groupby("relation")["accuracy"].transform("max")
    known = relations[is_best & (relations["verdict"] == "one way")]
    roles: dict[Head, Roles] = defaultdict(dict)
    for row in records(known.sort_values("chance", kind="stable")):
        role = _as_role(row.relation)
        evidence = f"{row.accuracy:.0%} of {role} pairs, and {row.reversed:.0%} turned round"
        roles[Head(row.layer, row.head)][role] = evidence
    return roles


def _roles(head: Measured, relations: Roles, params: RolesParams) -> Roles:
    """Every role that the head qualifies for. Behaviour comes first, as the stronger evidence."""
    roles: Roles = {}
    if head.is_induction:
        roles["induction"] = f"induction score {head.induction:.2f}"
    if head.previous_token >= params.previous_token:
        roles["previous-token"] = f"{head.previous_token:.2f} of attention one token back"
    on_copies = np.fmax(head.duplicate_token, head.on_copies)
    if on_copies >= params.duplicate_token:
        roles["duplicate-token"] = f"{on_copies:.2f} of attention on earlier copies"
    if head.is_positional:
        roles["positional"] = (
            f"on the last three tokens, {head.near_weights:.2f} of attention from positions alone "
            f"and {head.near_text:.2f} on text"
        )
    roles |= relations
    if head.copy_score <= params.suppressing:
        roles["suppressing"] = f"copy score {head.copy_score:+.2f}"
    if head.copy_score >= params.copying:
        roles["copying"] = f"copy score {head.copy_score:+.2f}"
    return roles


def _measurements(tables: Mapping[str, pd.DataFrame], relations: dict[Head, Roles]) -> pd.DataFrame:
    """A row for each head, with the columns of `Measured`."""
    heads = pd.concat([tables[name].set_index(list(HEAD)) for name in EVIDENCE], axis=1)
    heads["maps"] = [next(iter(relations[Head(*place)]), "") for place in heads.index]
    return heads.reset_index()


def analyse(tables: Mapping[str, pd.DataFrame], params: RolesParams) -> Iterator[Rows]:
    """`tables` has those that INPUTS names."""
    relations = _relation_roles(tables["relations/heads"])
    heads = _measurements(tables, relations)
    rules = tables["describe/rules"].query("holds")
    words = []
    for head in records(heads):
        roles = _roles(head, relations[Head(head.layer, head.head)], params)
        main_role, *other_roles = list(roles) or ["none found"]
        evidence = "; ".join(roles.values())
        own_rules = records(rules[(rules["layer"] == head.layer) & (rules["head"] == head.head)])
        words.append(
            (main_role, ", ".join(other_roles), evidence, sentence(head, own_rules, roles))
        )
    in_words = pd.DataFrame(words, columns=["role", "also", "evidence", "sentence"])
    yield HEADS.rows(heads.join(in_words))
