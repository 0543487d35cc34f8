"""Induction heads, by weights and by behaviour."""

import pandas as pd

from qkov.core.run import Run, head_names, records
from qkov.report.figures.heads import induction_plane
from qkov.report.gallery import Gallery
from qkov.report.markdown import Section, counted, listing, number, signed, table


def _disagreements(heads: pd.DataFrame) -> str:
    only_weights = heads[heads["is_candidate"] & ~heads["is_induction"]]
    only_behaviour = heads[heads["is_induction"] & ~heads["is_candidate"]]
    parts = [
        f"{len(rows)} {what} ({listing(rows['name'])})"
        for rows, what in (
            (only_weights, "by weights alone, with too low an induction score"),
            (only_behaviour, "by behaviour alone"),
        )
        if len(rows)
    ]
    both = int((heads["is_candidate"] & heads["is_induction"]).sum())
    if not parts:
        return "Weights and behaviour agree on every head."
    return f"Heads found both ways: {both}. Where the two disagree: {'; '.join(parts)}."


def _previous_token(run: Run, heads: pd.DataFrame) -> str:
    least = run.about("roles/heads")["params"]["roles"]["previous_token"]
    ordered = heads.sort_values("previous_token", ascending=False, kind="stable")
    by_weights, real = (
        ordered.loc[ordered[x] >= least, "name"] for x in ("previous_weights", "previous_token")
    )
    text = (
        f"Heads that give {least} or more to the previous token: from positions alone, "
        f"{listing(by_weights)}; in the running model, {listing(real)}."
    )
    if by_weights.empty:
        text += " So QK scores are read through the earlier head that comes nearest in its weights."
    return text


def induction(run: Run, gallery: Gallery) -> Section:
    heads, losses = run.table("induction/heads"), records(run.table("induction/losses"))[0]
    about, found = run.about("induction/heads"), heads[heads["is_induction"]]
    copies = (
        f"On {about['length']} random tokens that come twice, loss is {losses.first_copy:.2f} on "
        f"the first copy and {losses.second_copy:.2f} on the second."
    )
    metrics = {"induction_heads": len(found), "second_copy_loss": losses.second_copy}
    if run.arch.n_layers < 2:
        return Section(
            "Induction",
            [f"An induction head needs an earlier layer to read. {copies}"],
            [],
            metrics,
        )
    found = found.sort_values("induction", ascending=False, kind="stable")
    finding = f"No head does induction. {copies}"
    if len(found):
        finding = (
            f"Induction is done by {counted(len(found), 'head')} ({listing(found['name'])}). "
            f"{copies} With {'it' if len(found) == 1 else 'them'} ablated, it is "
            f"{losses.all_ablated:.2f}."
        )
    tried = heads.assign(through=head_names(heads, "through_").fillna("")).dropna(
        subset="ablated_loss"
    )
    rows = [
        [
            x.name,
            number(x.previous_weights),
            number(x.previous_token),
            x.through,
            signed(x.qk_score),
            signed(x.ov_score),
            number(x.induction),
            number(x.ablated_loss),
        ]
        for x in records(tried.sort_values("ablated_loss", ascending=False, kind="stable"))
    ]
    summed = records(run.table("induction/summed_ov"))
    sums = [
        [
            "their sum" if "+" in x.heads else x.heads,
            signed(x.copy_score),
            number(x.top1_self),
            number(x.topk_self),
        ]
        for x in summed[:-1][:8] + summed[-1:]
    ]
    plane = heads.dropna(subset=["qk_score", "ov_score"])[
        ["name", "qk_score", "ov_score", "is_induction"]
    ]
    blocks = [
        "An induction head finds the earlier copy of the current token, and predicts what followed "
        "it. In the weights that takes a copying OV circuit, and a QK circuit that matches tokens "
        "once its keys are read through a previous-token head. Only behaviour settles it.",
        finding,
        gallery.add(
            "induction",
            "Induction from the weights",
            induction_plane,
            plane,
            about["params"]["induction"]["weights_threshold"],
        ),
        _disagreements(heads),
        _previous_token(run, heads),
        "Each of these heads was replaced by its mean in turn. Attention one token back is given "
        "from positions alone, and on the random tokens." * bool(rows),
        table(
            [
                "Head",
                "Back, weights:",
                "Back, real:",
                "Through",
                "QK score:",
                "OV score:",
                "Induction:",
                "Ablated loss:",
            ],
            rows,
        ),
        "Heads can share the copying, so their OV circuits are also read as one:" * (len(sums) > 1),
        table(["OV circuit", "Copy score:", "Own top 1:", "Own top 5:"], sums),
    ]
    return Section("Induction", blocks, [finding], metrics)
