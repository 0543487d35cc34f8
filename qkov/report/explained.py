"""An explanation's few rows that are worth reading, for a terminal or a notebook."""

import textwrap
from collections.abc import Iterable, Mapping
from functools import partial
from html import escape
from io import StringIO
from itertools import groupby

import pandas as pd
from rich.columns import Columns
from rich.console import Console, Group
from rich.table import Column, Table
from rich.text import Text

from qkov.report.ordering import strongest_first
from qkov.report.reliability import EMBEDDING_MLP
from qkov.report.tokens import visible
from qkov.store.run import records

Tables = Mapping[str, pd.DataFrame]  # one prompt's rows, by their table's name within prompts/

PREDICTIONS_SHOWN = 5
PARTS_SHOWN = 6
HEADS_SHOWN = 5
NEURONS_SHOWN = 3
TOKENS_SHOWN = 3
STRONG = 0.1  # the least push of a head or a neuron whose tokens are shown, in logits
WIDTH = 100  # of a terminal, in characters
GUTTER = 4


def most_pushing(parts: pd.DataFrame) -> pd.DataFrame:
    whole = parts[parts["kind"].isin(["embedding", "head", "mlp", "stream"])]
    return strongest_first(whole, "push").head(PARTS_SHOWN)


def most_needed(parts: pd.DataFrame) -> pd.DataFrame:
    """The parts with the largest measured effects, less those that only stand for the text."""
    run = parts[parts["exact"] & ~parts["component"].isin(["embedding", EMBEDDING_MLP])]
    return strongest_first(run, "effect").head(PARTS_SHOWN)


def with_tokens(tables: Tables, kind: str, most: int) -> pd.DataFrame:
    """The strong heads or neurons in whose output some tokens stand out."""
    parts = tables["parts"]
    has_tokens = (parts["raises"].map(len) + parts["lowers"].map(len)) > 0
    is_strong = (parts["kind"] == kind) & (parts["push"].abs() >= STRONG)
    return strongest_first(parts[is_strong & has_tokens], "push").head(most)


def some_tokens(tokens: Iterable[str]) -> str:
    return " ".join(map(visible, list(tokens)[:TOKENS_SHOWN]))


def signed(values: "pd.Series[float]") -> "pd.Series[str]":
    return values.map("{:+z.2f}".format)


def _numbers(parts: pd.DataFrame) -> pd.DataFrame:
    """An effect that is only an estimate is marked so."""
    numbers = pd.DataFrame({"part": parts["component"], "push": signed(parts["push"])})
    if parts["effect"].notna().any():
        numbers["effect"] = parts["exact"].map({True: "", False: "~"}) + signed(parts["effect"])
    return numbers


def _writes(parts: pd.DataFrame) -> dict[str, "pd.Series[str]"]:
    tokens = {column: parts[column].map(some_tokens) for column in ("raises", "lowers")}
    return tokens | {"answer's rank": parts["answer_rank"].map("{:,.0f}".format)}


def responses(rows: pd.DataFrame) -> dict[str, "pd.Series[str]"]:
    """A column of what neurons respond to, if that is known of any."""
    if "responds_to" not in rows or rows["responds_to"].isna().all():
        return {}
    return {"responds to": rows["responds_to"].fillna("").map(partial(visible, spaces=False))}


def _text_tokens(tables: Tables) -> list[str]:
    return [visible(token) for token in tables["tokens"].query("part == 'text'")["token"]]


def template_positions(tables: Tables) -> list[int]:
    return tables["tokens"].query("part == 'template'")["position"].tolist()


def _folded_text(tables: Tables) -> str:
    """Each stretch of a chat's template is given by its length."""
    template = set(template_positions(tables))
    stretches = groupby(enumerate(_text_tokens(tables)), key=lambda one: one[0] in template)
    pieces = []
    for is_template, stretch in stretches:
        tokens = [token for _, token in stretch]
        pieces += [f"({len(tokens)} of the template)"] if is_template else tokens
    return "|".join(pieces)


def shown_tables(tables: Tables) -> dict[str, pd.DataFrame]:
    """The tables to show, by title, with text in every cell."""
    parts = tables["parts"]
    text = _text_tokens(tables)
    top = tables["predictions"].head(PREDICTIONS_SHOWN)
    probabilities = top.filter(["probability", "unchanged"]).map("{:.3f}".format)
    needed = most_needed(parts)
    heads = with_tokens(tables, "head", HEADS_SHOWN)
    neurons = with_tokens(tables, "neuron", NEURONS_SHOWN)
    reads = [f"{text[int(head.source)]} ({head.attention:.0%})" for head in records(heads)]
    shown = {
        "Predictions": pd.concat([top["token"].map(visible), probabilities], axis=1),
        "What pushes it": _numbers(most_pushing(parts)),
        "What it depends on": _numbers(needed).assign(**responses(needed)),
        f"Skip-trigrams, from {text[-1]}": _numbers(heads).assign(reads=reads, **_writes(heads)),
        "Neurons": _numbers(neurons).assign(**_writes(neurons), **responses(neurons)),
    }
    return {title: rows for title, rows in shown.items() if not rows.empty}


def opening(tables: Tables, change: Mapping[str, float | str]) -> list[str]:
    (summary,) = records(tables["summary"])
    answer = f"{visible(summary.answer)}, with probability {summary.probability:.3f}"
    if change:
        changes = ", ".join(f"{visible(part)}={how}" for part, how in change.items())
        answer += f" under {changes} ({summary.unchanged:.3f} unchanged)"
    falls = "its log-probability"
    pushed = "its logit"
    if pd.notna(summary.versus):
        falls = pushed = f"its lead over {visible(summary.versus)}"
    key = f"A push is what a part writes straight onto {pushed}."
    if tables["parts"]["effect"].notna().any():
        key += (
            f" An effect is how far {falls} falls when the model runs with that part's mean in its "
            "place; ~ marks an estimate."
        )
        if tables["parts"]["component"].eq(EMBEDDING_MLP).any():
            key += f" {EMBEDDING_MLP} acts as the embedding, and is not ranked."
    key += " A rank of 1 is the most raised of all tokens, and -1 the most lowered."
    return [f"Text: {_folded_text(tables)}", f"Answer: {answer}", key]


def _titled_table(title: str, rows: pd.DataFrame) -> Group:
    """Every cell goes in as `Text`, which rich never reads as markup."""
    columns = (Column(Text(name), overflow="fold") for name in rows.columns)
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows.to_numpy():
        table.add_row(*map(Text, row))
    return Group(Text(title), table)


def tables_as_text(groups: Iterable[Mapping[str, pd.DataFrame]]) -> str:
    """The tables of a group, by title, stand side by side as far as they fit."""
    page = StringIO()
    console = Console(file=page, width=WIDTH, color_system=None, force_jupyter=False)
    for group in filter(None, groups):
        console.print(Columns([_titled_table(*one) for one in group.items()], padding=(1, GUTTER)))
        console.line()
    return "\n".join(map(str.rstrip, page.getvalue().splitlines()))


def table_as_html(title: str, rows: pd.DataFrame) -> str:
    return (
        '<div style="display:inline-block;vertical-align:top;margin:0 2em 1em 0">'
        f"<b>{escape(title)}</b>{rows.to_html(index=False, border=0)}</div>"
    )


def as_text(tables: Tables, change: Mapping[str, float | str]) -> str:
    text, answer, key = opening(tables, change)
    kinds = groupby(shown_tables(tables).items(), key=lambda shown: "raises" in shown[1])
    shown = tables_as_text(dict(alike) for _, alike in kinds)
    return "\n".join([text, answer, "", shown, *textwrap.wrap(key, WIDTH)])


def figure_data(tables: Tables) -> tuple[pd.DataFrame, pd.DataFrame, str]:
    parts = tables["parts"]
    strongest = pd.concat([most_pushing(parts), most_needed(parts)]).drop_duplicates("component")
    return strongest, tables["lens"], tables["summary"]["answer"].iloc[0]
