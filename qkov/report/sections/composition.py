"""Which heads read which."""

from qkov.core.run import Run, head_names, records
from qkov.report.figures.layers import composition_graph
from qkov.report.gallery import Gallery
from qkov.report.markdown import Section, table

LINKS, DEVIATIONS = 20, 3


def composition(run: Run, gallery: Gallery) -> Section:
    scores = run.table("composition/scores").dropna(subset="score")
    if scores.empty:
        return Section(
            "Composition",
            ["Composition needs heads in two layers, and this model has them in one."],
        )
    baseline, deviation = (
        scores["baseline"].iloc[0],
        run.about("composition/scores")["baseline_deviation"],
    )
    scores = scores.sort_values("score", ascending=False, kind="stable")
    links = scores[scores["score"] > baseline + DEVIATIONS * deviation].groupby("kind").head(LINKS)
    named = scores.assign(writer=head_names(scores, "from_"), reader=head_names(scores, "to_"))
    top = records(named.groupby("kind").head(3).sort_values("kind", kind="stable"))
    rows = [
        [x.kind, x.writer, x.reader, f"{x.score:.3f}", f"{x.score / baseline:.1f}×"] for x in top
    ]
    arch = run.arch
    blocks = [
        "A later head can read an earlier one with its queries (Q), keys (K) or values (V). The "
        "score is how well the two line up in the weights, whether or not any text uses the link.",
        f"Random heads score {baseline:.4f} ± {deviation:.4f}. The graph has up to {LINKS} links "
        f"of each kind, at least {DEVIATIONS} deviations above that; thicker is stronger.",
        gallery.add(
            "composition",
            "The strongest links",
            composition_graph,
            links,
            arch.n_layers,
            arch.n_heads,
        ),
        table(["Kind", "From", "To", "Score:", "Against random:"], rows),
    ]
    strongest = scores.loc[scores["kind"] == "K", "score"].max()
    return Section("Composition", blocks, metrics={"max_k_composition": strongest})
