"""How far tables describe each layer's neurons, and a few that runs bear out."""

from qkov.report.figures.curves import trust_by_layer
from qkov.report.gallery import Gallery
from qkov.report.markdown import Values
from qkov.store.run import Run, records


def neurons(run: Run, gallery: Gallery) -> Values:
    layers = run.table("neurons/layers")
    if layers.empty:
        return {"layers": [], "problem": run.about("neurons/layers").get("problem")}
    total = layers["neurons"].sum()
    trusted = (layers["trusted"] * layers["neurons"]).sum() / total
    return {
        "layers": records(layers),
        "total": total,
        "trusted": trusted,
        "examples": records(run.table("neurons/examples")),
        "figure": gallery.add("neurons", trust_by_layer, layers),
        "metrics": {"neurons_trusted": trusted},
    }
