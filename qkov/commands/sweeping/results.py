"""A sweep's long table, its report and its plots."""

import re
from pathlib import Path

import pandas as pd

from qkov.commands.sweeping.experiments import Outcome, as_numbers
from qkov.report.figures.style import BLUE, GREEN, GREY, ORANGE, PINK, WIDTH, Figure, label
from qkov.report.gallery import Gallery
from qkov.report.markdown import templates, tidy
from qkov.runtime.errors import QkovError
from qkov.store.atomic import replacing, write_text
from qkov.store.run import head_names, records
from qkov.store.table import HEAD

TITLE = "# A sweep over"
NAMED = (BLUE, ORANGE, GREEN, PINK)  # for the heads that move most
LEAST_MOVE = 0.005


def check_folder(out: Path, root: Path) -> None:
    report = out / "report.md"
    is_ours = report.is_file() and report.read_bytes().startswith(TITLE.encode())
    taken = not is_ours and (report.exists() or (out / "heads.parquet").exists())
    if taken or out.is_file() or out.resolve() == (root / "reports").resolve():
        raise QkovError(f"--out: {out} has other files in the way. Name a new folder.")


def _axis(values: list[str]) -> list[float] | list[str]:
    """Numbers, if the values differ only in one: 5 and 10, or step-5 and step-10."""
    if numbers := as_numbers(values):
        return numbers
    parts = [re.fullmatch(r"(.*?)(\d+)(\D*)", value) for value in values]
    if all(parts) and len({(part[1], part[3]) for part in parts if part}) == 1:
        return [float(part[2]) for part in parts if part]
    return [label(value, 200) for value in values]


def lines(figure: Figure, table: pd.DataFrame, key: str, score: str) -> None:
    """A line for each column, over the first, which is `x`. The first few are named."""
    figure.set_size_inches(WIDTH, 2.8)
    axes = figure.subplots()
    for name in table.columns[1 + len(NAMED) :]:
        axes.plot(table["x"], table[name], color=GREY, alpha=0.4, linewidth=0.8)
    for name, colour, marker in zip(table.columns[1:], NAMED, "os^D", strict=False):
        axes.plot(table["x"], table[name], color=colour, marker=marker, markersize=4, label=name)
    axes.set(
        xlabel=label(f"Value of {key}", 60, False), ylabel=score.replace("_", " ").capitalize()
    )
    figure.legend(loc="outside right upper")


def write_results(out: Path, key: str, values: list[str], outcomes: list[Outcome]) -> None:
    done = [one for one in outcomes if one.heads is not None]
    parts = [one.heads.assign(value=one.value) for one in done if one.heads is not None]
    heads = pd.concat(parts or [pd.DataFrame(columns=["value", *HEAD])], ignore_index=True)
    scores = [column for column in heads.columns if column not in ("value", *HEAD)]
    order, gallery, plots = [one.value for one in done], Gallery(out / "figures"), []
    x = dict(zip(values, _axis(values), strict=True))
    for score in scores:
        grid = heads.assign(name=head_names(heads)).pivot(
            index="value", columns="name", values=score
        )
        grid = grid.reindex(order).astype(float)
        moves = (grid.max() - grid.min()).sort_values(ascending=False, kind="stable").dropna()
        if len(moves) and moves.iloc[0] >= LEAST_MOVE:
            table = grid[moves.index].rename(index=x).reset_index(names="x")
            most = grid[moves.index[0]]
            plots.append((score, moves.iloc[0], most, gallery.add(score, lines, table, key, score)))
    losses = pd.DataFrame([{"x": x[one.value], **one.losses} for one in done if one.losses])
    copies = losses.filter(["x", "first_copy", "second_copy"])
    text = (
        templates(Path(__file__).with_name("templates"))
        .get_template("sweep.md.jinja")
        .render(
            key=key,
            outcomes=outcomes,
            waiting=values[len(outcomes) :],
            plots=sorted(plots, key=lambda plot: -plot[1]),
            steady=[score for score in scores if score not in {plot[0] for plot in plots}],
            losses=gallery.add("losses", lines, copies, key, "Loss")
            if len(records(losses))
            else "",
        )
    )
    heads = heads[["value", *HEAD, *scores]]
    with replacing(out / "heads.parquet") as partial:
        numeric = heads.assign(value=pd.to_numeric(heads["value"])) if as_numbers(values) else heads
        numeric.to_parquet(partial, index=False)
    gallery.write()
    write_text(out / "report.md", tidy(text))
    gallery.remove_stale()
