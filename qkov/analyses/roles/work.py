from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from qkov.analyses.roles.params import RolesParams
from qkov.analyses.roles.tables import HEADS
from qkov.core.run import records
from qkov.core.table import HEAD, Rows


def _roles(head: Any, params: RolesParams) -> dict[str, str]:
    """Every role that the head qualifies for. Behaviour comes first, as the stronger evidence."""
    copy = f"copy score {head.copy_score:+.2f}"
    tests = {
        "induction": (head.is_induction, f"induction score {head.induction:.2f}"),
        "previous-token": (
            head.previous_token >= params.previous_token,
            f"{head.previous_token:.2f} of attention one token back",
        ),
        "duplicate-token": (
            head.duplicate_token >= params.duplicate_token,
            f"{head.duplicate_token:.2f} of attention on the earlier copy",
        ),
        "positional": (
            head.is_positional,
            f"on the last three tokens, {head.near_weights:.2f} of attention from positions alone "
            f"and {head.near_text:.2f} on text",
        ),
        "suppressing": (head.copy_score <= params.suppressing, copy),
        "copying": (head.copy_score >= params.copying, copy),
    }
    return {role: evidence for role, (passed, evidence) in tests.items() if passed}


def analyse(evidence: Mapping[str, pd.DataFrame], params: RolesParams) -> Iterator[Rows]:
    """`evidence` has the tables that EVIDENCE names."""
    heads = pd.concat([rows.set_index(list(HEAD)) for rows in evidence.values()], axis=1)
    found = [_roles(head, params) for head in records(heads)]
    heads["role"] = [next(iter(roles), "none found") for roles in found]
    heads["also"] = [", ".join(list(roles)[1:]) for roles in found]
    heads["evidence"] = ["; ".join(roles.values()) for roles in found]
    yield HEADS.rows(heads.reset_index())
