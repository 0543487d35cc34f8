"""Eigenvalues and the other measures of copying."""

import pandas as pd

from qkov.core.run import Run, records
from qkov.report.figures import copying as draw
from qkov.report.gallery import Gallery
from qkov.report.markdown import Section, counted, listing, number, signed, table

STRONG = 0.9


def _ends(heads: pd.DataFrame, top: int, bottom: int) -> pd.DataFrame:
    """From heads in order, the first and the last few."""
    return heads if len(heads) <= top + bottom else pd.concat([heads.head(top), heads.tail(bottom)])


def _discs(run: Run, shown: pd.DataFrame) -> pd.DataFrame:
    values, random = run.table("eigen/eigenvalues"), run.table("eigen/random").query("sample == 0")
    parts = [
        values[values["name"] == head.name].assign(title=f"{head.name}  {signed(head.copy_score)}")
        for head in records(shown)
    ]
    parts.append(random.assign(title=f"random  {signed(random['copy_score'].iloc[0])}"))
    return pd.DataFrame(pd.concat(parts), columns=["title", "real", "imag"])


def copying(run: Run, gallery: Gallery) -> Section:
    every, random, about = (
        run.table("eigen/heads"),
        run.table("eigen/random"),
        run.about("eigen/heads"),
    )
    heads = every.dropna(subset="copy_score").sort_values(
        "copy_score", ascending=False, kind="stable"
    )
    if heads.empty:
        return Section("Copying", ["Every OV circuit is zero, so no head has a copy score."])
    band = (float(random["copy_score"].min()), float(random["copy_score"].max()))
    copiers = heads[heads["copy_score"] > STRONG]
    suppressors = heads[heads["copy_score"] < -STRONG].iloc[::-1]
    kind, zero = heads[heads["copies_kind"]], every[every["copy_score"].isna()]
    finding = (
        f"{len(copiers)} of {counted(len(every), 'head')} {'has' if len(copiers) == 1 else 'have'} "
        f"a copy score above {STRONG} "
        f"({listing(copiers['name'], 4)}), and {len(suppressors)} below -{STRONG} "
        f"({listing(suppressors['name'], 4)}). Random heads score from {signed(band[0])} to "
        f"{signed(band[1])}."
    ).replace(" (none)", "")
    k, shown = about["params"]["eigen"]["self_k"], _ends(heads, 9, 5)
    shares = ("diagonal_positive", "top1_self", "topk_self", "bottomk_self")
    rows = [
        [
            head.name,
            number(head.copy_score, "+.3f"),
            f"{head.positive_real}/{run.arch.d_head}",
            f"{head.trace:,.0f}",
        ]
        + [number(getattr(head, share)) for share in shares]
        for head in records(shown)
    ]
    gap = (heads["trace"] - heads["diagonal_sum"]).abs().max() / heads["trace"].abs().max()
    blocks = [
        "A positive eigenvalue of an OV circuit is a group of tokens that raises itself. The copy "
        "score is the sum of the eigenvalues over the sum of their sizes: +1 if all are positive, "
        "-1 if all are negative.",
        finding,
        gallery.add("eigenvalues", "Eigenvalues of OV circuits", draw.discs, _discs(run, shown)),
        gallery.add(
            "copy_scores",
            "Copy scores",
            draw.scores,
            heads.sort_index()[["name", "layer", "head", "copy_score"]],
            band,
        ),
        "Eigenvalues speak of groups, so the rows are checked too: the share of all tokens that "
        f"raise themselves, and the shares of {about['self_tokens']:,} tokens that are their own "
        f"top output, among their top {k}, and among their bottom {k} (suppression).",
        table(
            [
                "Head",
                "Copy score:",
                "Positive:",
                "Trace:",
                "Raise self:",
                "Top 1:",
                f"Top {k}:",
                f"Bottom {k}:",
            ],
            rows,
        ),
        f"The measures disagree for {listing(kind['name'])}: the eigenvalues are positive, yet few "
        "tokens come near the top of their own row. Such a head copies a kind of token, not the "
        "token." * bool(len(kind)),
        f"The OV circuit is zero, so there is no score, for {listing(zero['name'])}."
        * bool(len(zero)),
        f"Checks: each trace equals the sum of its circuit's diagonal, to {gap:.0e} of the "
        "largest. On a 300-token piece, dense and small-matrix eigenvalues agree to "
        f"{about['dense_gap']:.0e}.",
    ]
    metrics = {"copying_heads": len(copiers), "mean_copy_score": heads["copy_score"].mean()}
    return Section("Copying", blocks, [finding], metrics)
