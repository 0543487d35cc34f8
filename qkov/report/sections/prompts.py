"""Probabilities and pushes on the user's prompts."""

import hashlib
import re
from typing import Any

import pandas as pd

from qkov.core.run import Run, records
from qkov.report.figures.prompts import pushes
from qkov.report.gallery import Gallery
from qkov.report.markdown import Section, probability, signed, table
from qkov.report.tokens import code, codes

HEADS_SHOWN = 8
OTHERS = {"direct": "direct path", "mlp": "all MLPs", "bias": "biases"}


def _slug(name: str) -> str:
    """A name that is safe and distinct on any file system."""
    if re.fullmatch(r"[a-z0-9_-]{1,40}", name):
        return name
    plain = re.sub(r"[^a-z0-9_-]+", "_", name.lower())[:30]
    return f"{plain}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _one_prompt(run: Run, gallery: Gallery, prompt: Any) -> list[str]:
    tokens, parts = (run.table(f"prompts/{name}") for name in ("tokens", "attribution"))
    tokens, parts = (
        tokens[tokens["prompt"] == prompt.prompt],
        parts[parts["prompt"] == prompt.prompt],
    )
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

    target = f"the logit of {code(pieces['answer'][0])}"
    if "versus" in pieces:
        target += f" minus that of {code(pieces['versus'][0])}"
    notes = [f"The pushes sum to {signed(prompt.explained)}, {target}."]
    if len(top) and top.iloc[0] > 0:
        source = records(heads[heads["name"] == top.index[0]].nlargest(1, "push"))[0]
        notes.append(
            f"Of the heads, {source.name} pushes most ({signed(top.iloc[0])}). It gives "
            f"{source.attention:.2f} of its attention to {code(pieces['text'][source.position])}, "
            f"and pushes {signed(source.push)} through it."
        )
    for part in ("answer", "versus"):
        if len(pieces.get(part, [])) > 1:
            notes.append(
                f"The {part} is {len(pieces[part])} tokens, {codes(pieces[part])}: its probability "
                "is the product of theirs, and the pushes are for the first."
            )
    if "versus" in pieces:
        notes.append(
            f"The probability of {code(prompt.versus)} is {probability(prompt.versus_probability)}."
        )
    if prompt.retokenized:
        notes.append("Written as one text, prompt and answer would be cut into other tokens.")
    figure = gallery.add(
        f"prompt_{_slug(prompt.prompt)}", "Pushes on the answer", pushes, bars, grid, pieces["text"]
    )
    return [
        f"### {code(prompt.prompt, False)}",
        f"{codes(pieces['text'])} → {codes(pieces['answer'])}",
        " ".join(notes),
        figure,
    ]


def prompts(run: Run, gallery: Gallery) -> Section | None:
    summary = run.table("prompts/summary")
    if summary.empty:
        return None
    rows = [
        [
            code(row.prompt, False),
            code(row.text, False),
            code(row.answer),
            probability(row.probability),
            code(row.top_token),
        ]
        + (
            [code(row.contrast, False), probability(row.contrast_probability)]
            if pd.notna(row.contrast)
            else ["", ""]
        )
        for row in records(summary)
    ]
    blocks = [
        "These come from the running model, not from the tables. A push is a component's direct "
        "share of the centred logit; what it does through later layers is counted under those.",
        table(["Prompt", "Text", "Answer", "p:", "Top guess", "Contrast", "p there:"], rows),
    ]
    for prompt in records(summary):
        blocks += _one_prompt(run, gallery, prompt)
    lifts = summary.assign(lift=summary["probability"] - summary["contrast_probability"])
    findings = [
        f"After {code(row.text, False)}, {code(row.answer)} has probability "
        f"{probability(row.probability)}; after {code(row.contrast, False)}, "
        f"{probability(row.contrast_probability)}."
        for row in records(lifts.dropna(subset="lift").nlargest(1, "lift"))
    ]
    metrics = {"p": dict(zip(summary["prompt"], summary["probability"], strict=True))}
    return Section("Prompts", blocks, findings, metrics)
