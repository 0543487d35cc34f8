"""Laying out a graph's figure.

1. Write each box's label and choose the tokens, which settles how much room they take.
2. Place the boxes and tokens, on the grid that the links follow.
"""

import math
from itertools import groupby, pairwise
from typing import NamedTuple

import pandas as pd

from qkov.report.figures.graph.parts import EMBEDDING, LOGITS, Box, Link, changed_positions
from qkov.report.figures.graph.routing import Rect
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


# Places on the grid

PITCH = 7  # points in a step of the grid; all other sizes here are in steps
TOKEN_HEIGHT = 2
OVER_TOKENS = 5
ROW_GAP = 4
BOX_GAP = 4
BAND_MARGIN = 2
BAND_GAP = 2
SIDE_BY_SIDE = 2  # boxes over one token
WIDEST_BANDS = 90  # in all, before boxes stop standing side by side


class Placed(NamedTuple):
    boxes: dict[Box, Rect]
    tokens: list[tuple[Token, int]]  # each with its middle
    bands: dict[int, Rect]  # by position: the column of a token that boxes stand on


def _even_steps(points: float) -> int:
    """Even, so that the middle lies on the grid."""
    return 2 * math.ceil(points / PITCH / 2)


def _rows(boxes: list[Box], links: list[Link], side_by_side: int) -> list[list[Box]]:
    """From the bottom up. A box shares the row of those before it, unless one is linked to it."""
    linked = {frozenset((link.sender, link.receiver)) for link in links}
    rows: list[list[Box]] = [[]]
    for box in boxes:
        row = rows[-1]
        is_full = sum(other.position == box.position for other in row) == side_by_side
        if is_full or any(frozenset((box, other)) in linked for other in row):
            rows.append([])
        rows[-1].append(box)
    return [sorted(row, key=lambda box: box.position) for row in rows if row]


def _by_token(row: list[Box]) -> dict[int, list[Box]]:
    """A box that reads an earlier token stands further left."""
    return {
        position: sorted(boxes, key=lambda box: position if box.source is None else box.source)
        for position, boxes in groupby(row, key=lambda box: box.position)
    }


def _width(boxes: list[Box], labels: dict[Box, Label]) -> int:
    return sum(_even_steps(labels[box].width) for box in boxes) + BOX_GAP * (len(boxes) - 1)


def _band_widths(rows: list[list[Box]], labels: dict[Box, Label]) -> dict[int, int]:
    widths: dict[int, int] = {}
    for row in rows:
        for position, boxes in _by_token(row).items():
            needed = _width(boxes, labels) + 2 * BAND_MARGIN
            widths[position] = max(widths.get(position, 0), needed)
    return widths


def _token_middles(tokens: list[Token], band_widths: dict[int, int]) -> list[int]:
    """A band may hang over the tokens beside it. Those between two bands are spread evenly."""
    middles = [0]
    for before, token in pairwise(tokens):
        middles.append(middles[-1] + math.ceil((before.width + token.width) / 2 / PITCH))
    widths = {
        place: band_widths[token.position]
        for place, token in enumerate(tokens)
        if token.position in band_widths
    }
    for left, right in pairwise(widths):
        needed = (widths[left] + widths[right]) // 2 + BAND_GAP
        lacking = max(0, needed - (middles[right] - middles[left]))
        for place in range(left + 1, len(tokens)):
            middles[place] += round(lacking * min(1, (place - left) / (right - left)))
    return middles


def _place_row(
    row: list[Box], bottom: int, labels: dict[Box, Label], middle_of: dict[int | None, int]
) -> dict[Box, Rect]:
    heights = {box: math.ceil(labels[box].height / PITCH) for box in row}
    rects = {}
    for position, boxes in _by_token(row).items():
        left = middle_of[position] - _width(boxes, labels) // 2
        for box in boxes:
            right = left + _even_steps(labels[box].width)
            lowest = bottom + (max(heights.values()) - heights[box]) // 2
            rects[box] = Rect(left, lowest, right, lowest + heights[box])
            left = right + BOX_GAP
    return rects


def place(labels: dict[Box, Label], links: list[Link], tokens: list[Token]) -> Placed:
    """The embedding spans the changed tokens, and the logits have the top row."""
    ends = {box.kind: box for box in labels}
    embedding = ends[EMBEDDING]
    logits = ends[LOGITS]
    inner = [box for box in labels if box not in (embedding, logits)]
    rows = [*_rows(inner, links, SIDE_BY_SIDE), [logits]]
    if sum(_band_widths(rows, labels).values()) > WIDEST_BANDS:
        rows = [*_rows(inner, links, side_by_side=1), [logits]]
    band_widths = _band_widths(rows, labels)
    middles = _token_middles(tokens, band_widths)
    middle_of = {token.position: middle for token, middle in zip(tokens, middles, strict=True)}

    rects = _place_row([embedding], TOKEN_HEIGHT + OVER_TOKENS, labels, middle_of)
    changed = [middle_of[token.position] for token in tokens if token.contrast]
    span = changed[-1] - changed[0] if changed else 0
    rects[embedding] = rects[embedding]._replace(right=rects[embedding].right + span)
    for row in rows:
        bottom = max(rect.top for rect in rects.values()) + ROW_GAP
        rects |= _place_row(row, bottom, labels, middle_of)

    bands = {}
    for position, width in band_widths.items():
        top = max(rect.top for box, rect in rects.items() if box.position == position)
        left = middle_of[position] - width // 2
        bands[position] = Rect(left, TOKEN_HEIGHT + OVER_TOKENS - 1, left + width, top + 1)
    return Placed(rects, list(zip(tokens, middles, strict=True)), bands)
