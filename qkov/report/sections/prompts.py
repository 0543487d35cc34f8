"""Probabilities and pushes on the user's prompts."""

import pandas as pd

from qkov.report.figures.prompts import pushes
from qkov.report.gallery import Gallery, slug
from qkov.report.markdown import Values
from qkov.report.sections.trust import with_trust
from qkov.store.run import Run, records

HEADS_SHOWN = 8
OTHERS = {"direct": "direct path", "mlp": "all MLPs", "bias": "biases"}


def _pushes_figure(run: Run, gallery: Gallery, name: str) -> str:
    tokens, parts = run.table("prompts/tokens"), run.table("prompts/attribution")
    tokens, parts = tokens[tokens["prompt"] == name], parts[parts["prompt"] == name]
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
    text = tokens.loc[tokens["part"] == "text", "token"].tolist()
    return gallery.add(f"prompt_{slug(name)}", pushes, bars, grid, text)


def worked(run: Run, gallery: Gallery) -> Values:
    """The prompt whose probability owes most to one skip-trigram that the tables also show."""
    rows = with_trust(run, run.table("prompts/skip_trigram"))
    rows = rows.assign(owed=rows["probability"] - rows["probability_without"]).query("owed > 0")
    rows = rows.assign(in_tables=rows["qk"] > rows["qk_others"])
    if rows.empty:
        return {"step": None}
    step = records(rows.sort_values(["in_tables", "owed"], kind="stable"))[-1]
    summary = run.table("prompts/summary")
    (prompt,) = records(summary[summary["prompt"] == step.prompt])
    return {"step": step, "prompt": prompt, "figure": _pushes_figure(run, gallery, step.prompt)}


def prompts(run: Run, _: Gallery) -> Values:
    summary, parts = run.table("prompts/summary"), run.table("prompts/attribution")
    totals = parts.groupby(["prompt", "name"], as_index=False)[["push"]].sum()
    leaders = totals.sort_values("push", kind="stable").groupby("prompt").tail(1)
    answers = run.table("prompts/tokens").query("part == 'answer'")
    probabilities = summary.set_index("prompt")["probability"].to_dict()
    return {
        "prompts": records(summary),
        "leaders": {row.prompt: row for row in records(leaders)},
        "several_tokens": answers["position"].any(),
        "metrics": {"p": probabilities} if probabilities else {},
    }
