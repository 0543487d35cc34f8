"""Where the boxes and tokens go, on the grid that the links follow."""

import math
from itertools import groupby, pairwise
from typing import NamedTuple

from qkov.report.figures.graph.labels import Label, Token
from qkov.report.figures.graph.parts import EMBEDDING, LOGITS, Box, Link
from qkov.report.figures.graph.routing import Rect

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
