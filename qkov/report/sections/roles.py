"""The opening map."""

from qkov.core.run import Run, records
from qkov.report.figures.heads import ROLES, role_map
from qkov.report.gallery import Gallery
from qkov.report.markdown import Section, counted, listing, table

STRENGTH = {
    "induction": "induction",
    "previous-token": "previous_token",
    "duplicate-token": "duplicate_token",
    "positional": "near_text",
}


def roles(run: Run, gallery: Gallery) -> Section:
    heads, rows, counts = run.table("roles/heads"), [], []
    for role in list(ROLES)[:-1]:
        own = heads[heads["role"] == role]
        own = own.sort_values(
            STRENGTH.get(role, "copy_score"), key=abs, ascending=False, kind="stable"
        )
        if len(own):
            first = records(own)[0]
            counts.append(f"{len(own)} {role}")
            rows.append(
                [role, len(own), listing(own["name"], 7), f"{first.name}: {first.evidence}"]
            )
    found = sum(heads["role"] != "none found")
    finding = f"A role was found for {found} of {counted(len(heads), 'head')}"
    finding += f": {listing(counts)}." if counts else "."
    blocks = [
        gallery.add(
            "roles", "Each head's role, by layer", role_map, heads[["layer", "head", "role"]]
        ),
        table(["Role", "Heads:", "Clearest first", "Evidence"], rows),
        "A head that qualifies for several roles has the one that behaviour shows; "
        "`data/roles/heads.parquet` lists the others. Copying and suppressing say what a head "
        "would write, not how often it does.",
    ]
    return Section("Map of the heads", blocks, [finding], {"heads_with_role": found})
