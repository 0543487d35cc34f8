"""A role for each head, with the evidence for it."""

from pathlib import Path
from typing import Any

from qkov.analyses.roles.params import RolesParams
from qkov.core.run import Run, records
from qkov.core.stage import run_stage
from qkov.core.table import write_table

EVIDENCE = {
    "eigen/heads": ["copy_score", "topk_self", "bottomk_self"],
    "positional/heads": ["near_weights", "near_text"],
    "induction/heads": ["previous_token", "duplicate_token", "induction"],
    "paths/trust": ["qk_trust", "ov_trust"],
}
NUMBERS = " ".join(f"{column}:float" for columns in EVIDENCE.values() for column in columns)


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


def main(params: RolesParams) -> None:
    run = Run()
    heads = run.table("eigen/heads")
    for name in list(EVIDENCE)[1:]:
        heads = heads.merge(run.table(name), on=["layer", "head", "name"])
    found = [_roles(head, params) for head in records(heads)]
    heads["role"] = [next(iter(roles), "none found") for roles in found]
    heads["also"] = [", ".join(list(roles)[1:]) for roles in found]
    heads["evidence"] = ["; ".join(roles.values()) for roles in found]
    columns = f"layer:int head:int role:text also:text evidence:text {NUMBERS}"
    upstream = {key: x for name in EVIDENCE for key, x in run.about(name)["params"].items()}
    origin = run.arch.origin(**upstream, roles=params)
    write_table(Path("data/roles/heads.parquet"), columns, heads, origin)


if __name__ == "__main__":
    run_stage("roles", RolesParams, main)
