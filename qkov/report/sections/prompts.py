"""Probabilities and pushes on the user's prompts."""

import pandas as pd

from qkov.core.run import Run, records
from qkov.report.figures.prompts import pushes
from qkov.report.gallery import Gallery, slug
from qkov.report.markdown import Values

HEADS_SHOWN = 8
OTHERS = {"direct": "direct path", "mlp": "all MLPs", "bias": "biases"}


def _details(run: Run, gallery: Gallery, name: str) -> Values:
    tokens, parts = run.table("prompts/tokens"), run.table("prompts/attribution")
    tokens, parts = tokens[tokens["prompt"] == name], parts[parts["prompt"] == name]
    pieces = {part: list(rows) for part, rows in tokens.groupby("part")["token"]}
    heads = parts[parts["component"] == "head"].astype({"position": int})
    totals = heads.groupby("name")["push"].sum()
    top = totals[totals.abs().nlargest(HEADS_SHOWN).index].sort_values(ascending=False)
    rest = {"other heads": totals.drop(top.index).sum()} if len(totals) > len(top) else {}
    rest |= {
        OTHERS[str(kind)]: x
        for kind, x in parts.groupby("component")["push"].sum().items()
        if kind != "head"
    }
    bars = pd.DataFrame([*top.items(), *rest.items()], columns=["name", "push"])
    grid = heads.pivot(index="name", columns="position", values="push").loc[top.index]
    leader = heads[heads["name"].isin(top[top > 0].index[:1])]
    return {
        "pieces": pieces,
        "head_pushes": top.to_dict(),
        "strongest": next(iter(records(leader.nlargest(1, "push"))), None),
        "figure": gallery.add(f"prompt_{slug(name)}", pushes, bars, grid, pieces["text"]),
    }


def prompts(run: Run, gallery: Gallery) -> Values:
    summary = run.table("prompts/summary")
    probabilities = summary.set_index("prompt")["probability"].to_dict()
    lifts = summary.assign(lift=summary["probability"] - summary["contrast_probability"])
    return {
        "prompts": records(summary),
        "details": {name: _details(run, gallery, name) for name in summary["prompt"]},
        "best": next(iter(records(lifts.dropna(subset="lift").nlargest(1, "lift"))), None),
        "metrics": {"p": probabilities} if probabilities else {},
    }
