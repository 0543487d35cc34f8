"""Induction heads, by weights and by behaviour."""

from qkov.report.figures.heads import induction_plane
from qkov.report.gallery import Gallery
from qkov.report.markdown import Values
from qkov.store.run import Run, head_names, records


def induction(run: Run, gallery: Gallery) -> Values:
    heads, about = run.table("induction/heads"), run.about("induction/heads")
    losses = records(run.table("induction/losses"))[0]
    real, candidate = heads["is_induction"], heads["is_candidate"]
    metrics = {"induction_heads": real.sum(), "second_copy_loss": losses.second_copy}
    values = {"about": about, "losses": losses, "metrics": metrics}
    if run.arch.n_layers < 2:
        return values
    ablated = heads.assign(through=head_names(heads, "through_").fillna(""))
    ablated = ablated.dropna(subset="ablated_loss")
    plane = heads[["name", "qk_score", "ov_score", "is_induction"]].dropna()
    threshold = about["params"]["induction"]["weights_threshold"]
    return values | {
        "found": records(heads[real].sort_values("induction", ascending=False, kind="stable")),
        "both_ways": (real & candidate).sum(),
        "only_weights": records(heads[candidate & ~real]),
        "only_behaviour": records(heads[real & ~candidate]),
        "ablated": records(ablated.sort_values("ablated_loss", ascending=False, kind="stable")),
        "circuits": records(run.table("induction/summed_ov")),
        "figure": gallery.add("induction", induction_plane, plane, threshold),
    }
