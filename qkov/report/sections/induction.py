"""Induction heads, by weights and by behaviour."""

from qkov.report.figures.induction import induction_plane
from qkov.report.gallery import Gallery
from qkov.report.markdown import Values
from qkov.report.ordering import highest_first
from qkov.store.run import Run, head_names, records


def induction(run: Run, gallery: Gallery) -> Values:
    heads = run.table("induction/heads")
    origin = run.about("induction/heads")
    (losses,) = records(run.table("induction/losses"))
    by_behaviour = heads["is_induction"]
    by_weights = heads["is_candidate"]
    metrics = {"induction_heads": by_behaviour.sum(), "second_copy_loss": losses.second_copy}
    values: Values = {"origin": origin, "losses": losses, "metrics": metrics}
    if run.arch.n_layers < 2:  # induction takes one head that reads another
        return values
    ablated = heads.assign(through=head_names(heads, "through_").fillna(""))
    ablated = ablated.dropna(subset="ablated_loss")
    scores = heads[["name", "qk_score", "ov_score", "is_induction"]].dropna()
    threshold = origin["params"]["induction"]["weights_threshold"]
    return values | {
        "induction_heads": records(highest_first(heads[by_behaviour], "induction")),
        "both_ways": (by_behaviour & by_weights).sum(),
        "only_weights": records(heads[by_weights & ~by_behaviour]),
        "only_behaviour": records(heads[by_behaviour & ~by_weights]),
        "ablated": records(highest_first(ablated, "ablated_loss")),
        "circuits": records(run.table("induction/summed_ov")),
        "figure": gallery.add("induction", induction_plane, scores, threshold),
    }
