"""Probabilities and pushes on the user's prompts."""

import pandas as pd

from qkov.report.figures.prompts import pushes
from qkov.report.gallery import Gallery, slug
from qkov.report.markdown import Values
from qkov.report.reliability import with_trust
from qkov.store.run import Run, records

HEADS_SHOWN = 8
OTHER_COMPONENTS = {"direct": "direct path", "mlp": "all MLPs", "bias": "biases"}


def _pushes_figure(run: Run, gallery: Gallery, prompt: str) -> str:
    attribution = run.table("prompts/attribution")
    attribution = attribution[attribution["prompt"] == prompt]
    is_head = attribution["component"] == "head"
    heads = attribution[is_head].astype({"position": int})

    by_head = heads.groupby("name")["push"].sum()
    strongest = by_head[by_head.abs().nlargest(HEADS_SHOWN).index].sort_values(ascending=False)
    bars = dict(strongest.items())
    if len(by_head) > len(strongest):
        bars["other heads"] = by_head.drop(strongest.index).sum()
    for component, push in attribution[~is_head].groupby("component")["push"].sum().items():
        bars[OTHER_COMPONENTS[str(component)]] = push
    totals = pd.DataFrame(bars.items(), columns=["name", "push"])

    by_source = heads.pivot(index="name", columns="position", values="push").loc[strongest.index]
    tokens = run.table("prompts/tokens")
    text = tokens.loc[(tokens["prompt"] == prompt) & (tokens["part"] == "text"), "token"].tolist()
    return gallery.add(f"prompt_{slug(prompt)}", pushes, totals, by_source, text)


def worked(run: Run, gallery: Gallery) -> Values:
    """The prompt whose probability owes most to one skip-trigram that the tables also show."""
    steps = with_trust(run, run.table("prompts/skip_trigram"))
    steps = steps.assign(
        owed=steps["probability"] - steps["probability_without"],
        in_tables=steps["qk"] > steps["qk_others"],
    )
    helpful = steps[steps["owed"] > 0]
    if helpful.empty:
        return {"step": None}
    best_last = helpful.sort_values(["in_tables", "owed"], kind="stable")
    step = records(best_last)[-1]
    summary = run.table("prompts/summary")
    (prompt,) = records(summary[summary["prompt"] == step.prompt])
    return {"step": step, "prompt": prompt, "figure": _pushes_figure(run, gallery, step.prompt)}


def prompts(run: Run, _: Gallery) -> Values:
    summary = run.table("prompts/summary")
    attribution = run.table("prompts/attribution").query("component in ('head', 'mlp')")
    names = attribution["name"].fillna(
        "MLP" + attribution["layer"].astype("Int64").astype("string")
    )
    by_part = (
        attribution.assign(name=names).groupby(["prompt", "name"], as_index=False)[["push"]].sum()
    )
    leaders = by_part.sort_values("push", kind="stable").groupby("prompt").tail(1)
    answer_tokens = run.table("prompts/tokens").query("part == 'answer'")
    probabilities = summary.set_index("prompt")["probability"].to_dict()
    return {
        "prompts": records(summary),
        "leaders": {head.prompt: head for head in records(leaders)},
        "several_tokens": (answer_tokens["position"] > 0).any(),
        "metrics": {"p": probabilities} if probabilities else {},
    }
