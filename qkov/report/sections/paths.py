"""Trust in the tables, and loss by path order."""

from qkov.core.run import Run, head_names, records
from qkov.report.figures.heads import trust_map
from qkov.report.figures.layers import path_orders
from qkov.report.gallery import Gallery
from qkov.report.markdown import Section, counted, number, table

GOOD = 0.5


def trust(run: Run, gallery: Gallery) -> Section:
    heads = run.table("paths/trust")
    qk, ov = (int((heads[f"{side}_trust"] >= GOOD).sum()) for side in ("qk", "ov"))
    finding = (
        f"On the corpus, the QK table predicts real attention with a trust of {GOOD} or more in "
        f"{qk} of {counted(len(heads), 'head')}, and the OV table predicts real pushes as well in "
        f"{ov}."
    )
    blocks = [
        "Trust is a correlation between what a table predicts and what the head does on the "
        "corpus: 1 means that the table is the head, and 0 that it says nothing. Where QK trust is "
        "low, the head chooses by position or context, and its destinations below are noise. Trust "
        "is an average over ordinary text, so a head may still follow its table on rare tokens.",
        finding,
        gallery.add("trust", "Trust in each head's tables", trust_map, heads),
    ]
    metrics = {"qk_trust": heads["qk_trust"].mean(), "ov_trust": heads["ov_trust"].mean()}
    return Section("How far the tables can be trusted", blocks, [finding], metrics)


def _gain(row: object) -> list[str]:
    gain, error, bos = (getattr(row, name) for name in ("gain", "gain_error", "bos_gain"))
    return [f"{number(gain, '+.3f')} ± {number(error, '.3f')}", number(bos, "+.3f")]


def paths(run: Run, gallery: Gallery) -> Section:
    if not run.arch.attention_only:
        return Section(
            "Paths", ["This model has MLPs, so its logits do not split into paths through heads."]
        )
    orders, heads, virtual = (
        run.table(f"paths/{name}") for name in ("orders", "heads", "virtual_heads")
    )
    about, loss = run.about("paths/orders"), orders["loss"].tolist()
    finding = (
        f"The direct path alone has a loss of {loss[0]:.2f}. Paths through one head bring it to "
        f"{loss[1]:.2f}"
        + (f", and longer paths to {loss[-1]:.2f}" if len(loss) > 2 else "")
        + f". The model's own loss is {orders['model_loss'].iloc[0]:.2f}."
    )
    rows = [
        [
            row.order,
            f"{row.loss:.3f} ± {number(row.loss_error, '.3f')}",
            *(_gain(row) if row.order else ["", ""]),
        ]
        for row in records(orders)
    ]
    layers = heads.groupby("layer")["gain"].sum()
    virtual = virtual.assign(name=head_names(virtual, "from_") + " → " + head_names(virtual, "to_"))
    strongest = virtual.loc[(virtual["gain"] - virtual["bos_gain"]).nlargest(6).index]
    blocks = [
        "With attention patterns and norm scales frozen, the logits are a sum over paths, and a "
        "path's order is the number of heads on it. A path that starts at BOS carries nothing "
        "about the text's tokens, so it is shown apart. Errors are standard errors over "
        f"{about['windows']} windows of {about['window']} tokens.",
        finding,
        gallery.add("paths", "Loss by path order", path_orders, orders, heads),
        table(["Order:", "Loss:", "Gain:", "From BOS:"], rows),
        "At order 1, " + ", ".join(f"layer {n} gains {x:.3f}" for n, x in layers.items()) + ".",
        "The virtual heads that gain most at order 2, BOS aside:" * bool(len(strongest)),
        table(
            ["Virtual head", "Gain:", "From BOS:"],
            ([row.name, *_gain(row)] for row in records(strongest)),
        ),
    ]
    return Section("Paths", blocks, [finding], {"loss": loss[-1]})
