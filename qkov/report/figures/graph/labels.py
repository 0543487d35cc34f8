"""What is written in each box and on each token, and how much room that takes."""

import math
from typing import NamedTuple

import pandas as pd

from qkov.report.figures.graph.parts import Box, changed_positions
from qkov.report.figures.graph.shapes import FAINT, INK, LINE_HEIGHT, Lettering, text_width, wrapped
from qkov.report.figures.style import label
from qkov.report.markdown import signed
from qkov.store.run import records

NAME_SIZE = 9
TOKEN_SIZE = 9
SMALL_SIZE = 7.5
PADDING = 7
TOKEN_PADDING = 6
NAMES_IN_A_LINE = 4
CAPTION_WIDTH = 110  # unless the names are wider
MOST_TOKENS = 22  # before unused stretches are left out
MOST_CHANGED = 6  # of those that are always shown
OPPOSING_INK = "#9C3F00"


class Label(NamedTuple):
    """Texts whose places are measured from the middle of its top."""

    texts: list[Lettering]
    width: float
    height: float


class Token(NamedTuple):
    position: int | None  # None for a stretch that is left out
    text: str
    contrast: str = ""  # if that differs

    @property
    def width(self) -> float:
        widest = max(text_width(text, TOKEN_SIZE) for text in (self.text, self.contrast))
        return widest + TOKEN_PADDING


def _stacked(lines: list[list[Lettering]], column: float = 0) -> Label:
    """Each line under the last, with its texts side by side in columns of that width."""
    texts = []
    height = width = 0.0
    for line in lines:
        line_height = LINE_HEIGHT * line[0].size
        for place, text in enumerate(line):
            x = column * (place - (len(line) - 1) / 2)
            texts.append(text._replace(x=x, y=-PADDING - height - line_height / 2))
            width = max(width, 2 * abs(x) + text_width(text.text, text.size, text.bold))
        height += line_height
    return Label(texts, width + 2 * PADDING, height + 2 * PADDING)


def _name(name: str) -> Lettering:
    return Lettering(name, 0, 0, NAME_SIZE, bold=True)


def _small(text: str, colour: str = INK) -> Lettering:
    return Lettering(text, 0, 0, SMALL_SIZE, colour)


def box_label(box: Box, caption: str) -> Label:
    """The names, each over its effect, and then the caption."""
    n_lines = math.ceil(len(box.names) / NAMES_IN_A_LINE)
    in_a_line = math.ceil(len(box.names) / n_lines)
    column = max(text_width(name, NAME_SIZE, bold=True) for name in box.names) + PADDING
    lines = []
    for start in range(0, len(box.names), in_a_line):
        part = slice(start, start + in_a_line)
        lines.append([_name(name) for name in box.names[part]])
        if box.effects:
            lines.append([_small(signed(effect), FAINT) for effect in box.effects[part]])
    width = max(CAPTION_WIDTH, column * in_a_line)
    lines += [[_small(line)] for line in wrapped(caption, SMALL_SIZE, width)]
    if box.opposes:
        lines.append([_small("opposes the answer", OPPOSING_INK)._replace(bold=True)])
    return _stacked(lines, column)


def shown_tokens(tokens: pd.DataFrame, boxes: list[Box]) -> list[Token]:
    """Those that the figure points to, and as many of their neighbours as there is room for."""
    changed = changed_positions(tokens)
    used = {*changed[: MOST_CHANGED - 1], *changed[-1:], *(box.position for box in boxes)}
    used |= {box.source for box in boxes if box.source is not None}
    distances = pd.Series([min(abs(here - there) for there in used) for here in tokens["position"]])
    too_far = distances.sort_values().iloc[MOST_TOKENS] if len(tokens) > MOST_TOKENS else math.inf
    is_near = (distances < too_far) | (distances == 0)
    # A mark for one token would save no room.
    is_shown = is_near | (is_near.shift(1, fill_value=True) & is_near.shift(-1, fill_value=True))
    shown: list[Token] = []
    for row, keep in zip(records(tokens), is_shown, strict=True):
        if keep:
            contrast = label(row.contrast) if row.contrast != row.token else ""
            shown.append(Token(row.position, label(row.token), contrast))
        elif not shown or shown[-1].position is not None:
            shown.append(Token(None, "…"))
    return shown
