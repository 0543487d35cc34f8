"""The map of the heads' roles."""

from qkov.report.figures.heads import NO_ROLE, ROLES, role_kind, role_map
from qkov.report.gallery import Gallery
from qkov.report.markdown import Values
from qkov.report.ordering import strongest_first
from qkov.store.run import Run, records

STRENGTH = {  # the score that says how clearly a head has a role; otherwise it is the copy score
    "induction": "induction",
    "previous-token": "previous_token",
    "duplicate-token": "duplicate_token",
    "positional": "near_text",
}


def _kinds_of_role(first: str, also: str) -> set[str]:
    names = [first, *also.split(", ")]
    return {role_kind(name) for name in names if name}


def roles(run: Run, gallery: Gallery) -> Values:
    heads = run.table("roles/heads")
    kinds_by_head = [_kinds_of_role(head.role, head.also) for head in records(heads)]
    by_role = {}
    for role in ROLES:
        members = heads[[role in kinds for kinds in kinds_by_head]]
        if role != NO_ROLE and not members.empty:
            by_role[role] = records(strongest_first(members, STRENGTH.get(role, "copy_score")))
    return {
        "by_role": by_role,
        "figure": gallery.add("roles", role_map, heads[["layer", "head", "role"]]),
        "metrics": {"heads_with_role": (heads["role"] != NO_ROLE).sum()},
    }
