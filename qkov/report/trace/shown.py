"""A trace for a terminal or a notebook: the shaded text, the sentence, and then the steps."""

import textwrap
from base64 import b64encode
from html import escape
from typing import Any

import pandas as pd
from rich.cells import cell_len

from qkov.measures.traces import Verdict
from qkov.report.explained import (
    WIDTH,
    responses,
    signed,
    some_tokens,
    table_as_html,
    tables_as_text,
)
from qkov.report.figures.graph import trace_graph
from qkov.report.figures.style import BLUE, RED
from qkov.report.gallery import live_figure
from qkov.report.markdown import QUOTED, number
from qkov.report.ordering import strongest_first
from qkov.report.tokens import visible
from qkov.report.trace.sentence import estimates_note, sentence
from qkov.report.trace.tables import TraceTables
from qkov.store.run import records

SHADES = " ░▒▓█"
AGAINST = "-"
WORDS_SHOWN = 5
STRONGEST_TINT = 140  # of 255


def _running_text(word: str) -> tuple[str, str]:
    """A word's leading space, and the rest with its marks."""
    space = " " if word.startswith(" ") and word.strip() else ""
    return space, visible(word.removeprefix(space))


def _shaded_lines(tables: TraceTables) -> list[str]:
    """Each line of the text, over a line of its words' shades."""
    lines = [["", ""]]
    for word, shade in zip(tables.words["word"], tables.shades, strict=True):
        space, shown = _running_text(word)
        if lines[-1][0] and cell_len(lines[-1][0] + space + shown) > WIDTH:
            lines.append(["", ""])
        level = round(shade * (len(SHADES) - 1))
        lines[-1][0] += space + shown
        lines[-1][1] += space + (AGAINST if level < 0 else SHADES[level]) * cell_len(shown)
    return [line.rstrip() for pair in lines for line in pair]


def _shown_tables(tables: TraceTables) -> list[dict[str, pd.DataFrame]]:
    """By title, with text in every cell. Those of one mapping stand side by side."""
    tokens = pd.Series(tables.summary.tokens).map(visible)
    words = strongest_first(tables.words[tables.words["exact"]], "drop").head(WORDS_SHOWN)
    steps = tables.steps[tables.steps["in_trace"]]
    others = tables.mattering
    shown_words = {
        "word": words["word"].map(visible),
        "drop": signed(words["drop"]),
        "replaced by": words["replacements"].map(some_tokens),
    }
    shown_others = {
        "part": others["component"],
        "on": others["position"].map(tokens),
        "share": signed(others["share"]),
        **responses(others),
    }
    shown_steps = {
        "head": steps["component"],
        "on": steps["position"].map(tokens),
        "reads": [f"{tokens[step.source]} ({step.attention:.0%})" for step in records(steps)],
        "share": signed(steps["share"]),
        "raises": steps["raises"].map(some_tokens),
        "lowers": steps["lowers"].map(some_tokens),
    }
    groups: list[dict[str, Any]] = [
        {"Words": shown_words, "MLPs and neurons": shown_others},
        {"Steps": shown_steps},
    ]
    frames = [{title: pd.DataFrame(cells) for title, cells in group.items()} for group in groups]
    return [{title: rows for title, rows in group.items() if len(rows)} for group in frames]


def as_text(tables: TraceTables) -> str:
    said = visible(f"{sentence(tables)} {estimates_note(tables)}".rstrip(), spaces=False)
    # A line must not break within a token.
    unbroken = QUOTED.sub(lambda token: token[0].replace(" ", "\0"), said)
    lines = [line.replace("\0", " ") for line in textwrap.wrap(unbroken, WIDTH)]
    blocks = [
        "\n".join(_shaded_lines(tables)),
        "\n".join(lines),
        tables_as_text(_shown_tables(tables)),
    ]
    return "\n\n".join(filter(None, (block.rstrip() for block in blocks)))


def _shaded_html(tables: TraceTables) -> str:
    spans = []
    for word, shade in zip(records(tables.words), tables.shades, strict=True):
        space, shown = _running_text(word.word)
        tint = f"{BLUE if shade > 0 else RED}{round(STRONGEST_TINT * abs(shade)):02x}"
        title = f"{'drop' if word.exact else 'estimated drop'} {number(word.drop)}"
        spans.append(
            f'{space}<span title="{title}" style="background:{tint}">{escape(shown)}</span>'
        )
    return f'<p style="font-size:1.3em">{"".join(spans)}</p>'


def as_html(tables: TraceTables) -> str:
    said = visible(f"{sentence(tables)} {estimates_note(tables)}".rstrip(), spaces=False)
    # Jupyter would read dollar signs as the bounds of a formula.
    parts = [
        '<div class="tex2jax_ignore mathjax_ignore">',
        _shaded_html(tables),
        f"<p>{escape(said)}</p>",
    ]
    if tables.summary.verdict == Verdict.CARRIED:
        figure = live_figure(trace_graph, *tables)
        png = b64encode(figure._repr_png_()).decode()  # type: ignore[attr-defined]
        parts.append(
            f'<img alt="The trace" style="max-width:44em" src="data:image/png;base64,{png}"><br>'
        )
    parts += [table_as_html(*table) for group in _shown_tables(tables) for table in group.items()]
    return "".join([*parts, "</div>"])
