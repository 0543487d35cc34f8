"""The opening map."""

from qkov.report.figures.heads import ROLES, role_kind, role_map
from qkov.report.gallery import Gallery
from qkov.report.markdown import Values
from qkov.store.run import Run, records

STRENGTH = {
    "induction": "induction",
    "previous-token": "previous_token",
    "duplicate-token": "duplicate_token",
    "positional": "near_text",
}


def roles(run: Run, gallery: Gallery) -> Values:
    heads, by_role = run.table("roles/heads"), {}
    kinds = [{*map(role_kind, filter(None, [x.role, *x.also.split(", ")]))} for x in records(heads)]
    for role in list(ROLES)[:-1]:
        own, strength = (
            heads[[role in own for own in kinds]],
            STRENGTH.get(role, "copy_score"),
        )
        own = own.sort_values(strength, key=abs, ascending=False, kind="stable")
        if len(own):
            by_role[role] = records(own)
    found = sum(heads["role"] != "none found")
    return {
        "heads": len(heads),
        "found": found,
        "by_role": by_role,
        "figure": gallery.add("roles", role_map, heads[["layer", "head", "role"]]),
        "metrics": {"heads_with_role": found},
    }
