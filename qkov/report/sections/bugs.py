"""The mistakes that a factored table cannot avoid."""

from typing import Any

import pandas as pd

from qkov.core.run import Run, records
from qkov.report.gallery import Gallery
from qkov.report.markdown import Section, counted, listing, number, probability, signed, table
from qkov.report.sections.skip_trigrams import TRUST, trust_cells
from qkov.report.tokens import code


def _component(part: Any) -> str:
    names = {"head": part.name, "mlp": f"MLP {part.layer:.0f}", "direct": "the direct path"}
    return str(names.get(part.component, "the biases"))


def _outcome(run: Run, rows: pd.DataFrame) -> str:
    right, wrong = records(rows.sort_values("is_right", ascending=False))
    parts = run.table("bugs/repairs")
    parts = parts[(parts["case"] == right.case) & (parts["phrase"] == right.phrase)]
    helpers = [
        f"{_component(x)} ({signed(x.push)})"
        for x in records(parts[parts["push"] > 0].nlargest(3, "push"))
    ]
    head = (
        "the wrong answer more than the right one"
        if wrong.push > right.push
        else "the right answer more"
    )
    model = (
        "prefers the right one"
        if right.probability > wrong.probability
        else "prefers the wrong one"
    )
    return (
        f"- After {code(right.dest)}, the head pushes {head}. The whole model {model}; "
        f"most in favour of {code(right.out)} are {listing(helpers)}."
    )


def _named(run: Run, name: str, rows: pd.DataFrame) -> list[str]:
    a, b, c, d = records(rows)
    qk_trust, ov_trust = trust_cells(run, a.name)
    ratios = [
        number(second.push / first.push if first.push else None)
        for first, second in ((a, b), (c, d))
    ]
    split = [f"{code(x.answer)} is read by its first piece." for x in (a, b) if x.answer != x.out]
    cells = [
        [
            code(x.text, False),
            code(x.out),
            "right" if x.is_right else "crossed",
            number(x.attention),
            signed(x.push),
            signed(x.head_push),
            probability(x.probability),
        ]
        for x in (a, b, c, d)
    ]
    if a.out == b.out:
        shared = f"In this model both answers begin with {code(a.out)}, so they cannot cross there."
        return [f"### {code(name, False)}", shared]
    cause = "A destination sets only the attention, so it cannot change this ratio."
    if ratios[0] != ratios[1]:
        cause += " They differ because the source's own position or context does."
    raised = min(a.ov, b.ov) > a.ov_median and min(x.push for x in (a, b, c, d)) > 0
    return [
        f"### {code(name, False)}",
        f"For the source {code(a.source)}, {a.name} (QK trust {qk_trust}, OV trust {ov_trust}) "
        f"has OV entries {signed(a.ov)} for {code(a.out)} and {signed(b.ov)} for {code(b.out)}, "
        f"against a median of {signed(a.ov_median)}. Its QK entries are {signed(a.qk)} for "
        f"{code(a.dest)} and {signed(c.qk)} for {code(c.dest)}, against {signed(a.qk_median)}."
        + "".join(f" {note}" for note in split)
        + " It does not raise both answers, so it has not learnt this bug." * (not raised),
        table(
            [
                "Text",
                "Output",
                "Pair",
                "Attention:",
                "Push via source:",
                "Whole head:",
                "Model's p:",
            ],
            cells,
        ),
        f"Through the source, the push on {code(b.out)} is {ratios[0]} times that on "
        f"{code(a.out)} in the first text, and {ratios[1]} times in the second. {cause}",
        "\n".join(_outcome(run, phrase) for _, phrase in rows.groupby("phrase")),
    ]


def bugs(run: Run, _: Gallery) -> Section:
    found, rows = run.table("bugs/found"), []
    for _rank, pair in found.groupby("rank"):
        first = records(pair)[0]
        worst = records(pair.sort_values(["reaches_output", "wrong_probability"]))[-1]
        learnt = ", ".join(f"{code(x.dest)} {code(x.out)}" for x in records(pair))
        change = (
            f"{probability(worst.wrong_without_source)} → {probability(worst.wrong_probability)}"
        )
        crossed = f"{code(worst.dest)} {code(worst.wrong)}"
        rows.append(
            [
                first.name,
                code(first.source),
                learnt,
                crossed,
                change,
                "yes" if worst.reaches_output else "no",
                *trust_cells(run, first.name),
            ]
        )
    reached = found.loc[found["reaches_output"], "rank"].nunique()
    finding = (
        f"Of {counted(len(rows), 'skip-trigram bug')} found in the circuits, {reached} "
        f"{'reaches' if reached == 1 else 'reach'} the model's output."
    )
    blocks = [
        "What a head writes depends on the source alone. So a head that raises *keep … in mind* "
        "and *keep … at bay* must also raise *keep … in bay*, and the rest of the model has to "
        "put that right."
    ]
    for name, case in run.table("bugs/named").groupby("case"):
        blocks += _named(run, str(name), case)
    if rows:
        blocks += [
            "### Found in the circuits",
            "In each row, one source raises two pairs that the model finds plausible, and so their "
            "crosses, which it does not. The source was then put into passages of the corpus that "
            "end in the destination. A mistake reaches the output if that doubles its probability, "
            "to 0.001 or more.",
            finding,
            table(
                [
                    "Head",
                    "Source",
                    "Plausible pairs",
                    "Crossed",
                    "Its p, without → with source",
                    "Reaches output",
                    *TRUST,
                ],
                rows,
            ),
        ]
    return Section(
        "Skip-trigram bugs", blocks, [finding] if rows else [], {"bugs_in_output": reached}
    )
