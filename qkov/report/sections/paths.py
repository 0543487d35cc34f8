"""Loss by path order."""

from qkov.report.figures.layers import path_orders
from qkov.report.gallery import Gallery
from qkov.report.markdown import Values
from qkov.store.run import Run, head_names, records


def paths(run: Run, gallery: Gallery) -> Values:
    if not run.arch.attention_only:
        return {}
    orders, heads = run.table("paths/orders"), run.table("paths/heads")
    virtual = run.table("paths/virtual_heads")
    virtual = virtual.assign(writer=head_names(virtual, "from_"), reader=head_names(virtual, "to_"))
    strongest = (virtual["gain"] - virtual["bos_gain"]).nlargest(6).index
    return {
        "about": run.about("paths/orders"),
        "orders": records(orders),
        "layer_gains": heads.groupby("layer")["gain"].sum().to_dict(),
        "virtual_heads": records(virtual.loc[strongest]),
        "figure": gallery.add("paths", path_orders, orders, heads),
        "metrics": {"loss": float(orders["loss"].iloc[-1])},
    }
