"""Loss by path order."""

from qkov.report.figures.layers import path_orders
from qkov.report.gallery import Gallery
from qkov.report.markdown import Values
from qkov.store.run import Run, head_names, records

VIRTUAL_HEADS_SHOWN = 6


def paths(run: Run, gallery: Gallery) -> Values:
    if not run.arch.attention_only:
        return {}
    orders = run.table("paths/orders")
    heads = run.table("paths/heads")
    virtual = run.table("paths/virtual_heads")
    virtual = virtual.assign(writer=head_names(virtual, "from_"), reader=head_names(virtual, "to_"))
    gain_from_text = virtual["gain"] - virtual["bos_gain"]
    strongest = virtual.loc[gain_from_text.nlargest(VIRTUAL_HEADS_SHOWN).index]
    return {
        "origin": run.about("paths/orders"),
        "orders": records(orders),
        "layer_gains": heads.groupby("layer")["gain"].sum().to_dict(),
        "virtual_heads": records(strongest),
        "figure": gallery.add("paths", path_orders, orders, heads),
        "metrics": {"loss": float(orders["loss"].iloc[-1])},
    }
