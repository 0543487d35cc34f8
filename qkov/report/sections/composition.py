"""Which heads read which."""

from qkov.core.run import Run, head_names, records
from qkov.report.figures.layers import composition_graph
from qkov.report.gallery import Gallery
from qkov.report.markdown import Values

LINKS, DEVIATIONS = 20, 3


def composition(run: Run, gallery: Gallery) -> Values:
    scores, arch = run.table("composition/scores").dropna(subset="score"), run.arch
    if scores.empty:
        return {"strongest": []}
    baseline = scores["baseline"].iloc[0]
    deviation = run.about("composition/scores")["baseline_deviation"]
    scores = scores.sort_values("score", ascending=False, kind="stable")
    links = scores[scores["score"] > baseline + DEVIATIONS * deviation].groupby("kind").head(LINKS)
    named = scores.assign(writer=head_names(scores, "from_"), reader=head_names(scores, "to_"))
    return {
        "strongest": records(named.groupby("kind").head(3).sort_values("kind", kind="stable")),
        "baseline": baseline,
        "deviation": deviation,
        "most_links": LINKS,
        "least_deviations": DEVIATIONS,
        "figure": gallery.add("composition", composition_graph, links, arch.n_layers, arch.n_heads),
        "metrics": {"max_k_composition": scores.loc[scores["kind"] == "K", "score"].max()},
    }
