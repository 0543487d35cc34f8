"""A graph as plain shapes: choose the parts, place them, route the links, add the key."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from qkov.report.figures.graph import looks
from qkov.report.figures.graph.parts import EMBEDDING, LOGITS, Box, Link, boxes_of, links_of
from qkov.report.figures.graph.placing import (
    PITCH,
    SMALL_SIZE,
    TOKEN_HEIGHT,
    Placed,
    box_label,
    place,
    shown_tokens,
)
from qkov.report.figures.graph.routing import Rect, Router
from qkov.report.figures.graph.shapes import FAINT, XY, Drawing, Lettering, Line, Shape, text_width
from qkov.report.figures.style import label
from qkov.store.run import records

ROOM_FOR_LINKS = 8  # steps of the grid, round everything
MARGIN = 8
MARGIN_NAMES = 42  # the room for "contrast", left of the tokens
LEAST_WIDTH = 480  # which holds the whole key
KEY_Y = -32
CAPTION_Y = -48

Inputs = dict[tuple[Box, str], list[tuple[list[XY], float]]]  # each link's corners and width


class Wording(NamedTuple):
    outcome: str  # in the top box
    other_row: str  # the name of the tokens under the text's
    links: dict[str, str]  # what a link into each input means
    caption: str


def _router(placed: Placed) -> Router:
    rects = list(placed.boxes.values())
    middles = [middle for _, middle in placed.tokens]
    area = Rect(
        left=min(middles[0], *(rect.left for rect in rects)) - ROOM_FOR_LINKS,
        bottom=TOKEN_HEIGHT + 1,
        right=max(rect.right for rect in rects) + ROOM_FOR_LINKS,
        top=max(rect.top for rect in rects) + ROOM_FOR_LINKS,
    )
    return Router(area, rects)


def _routed_links(router: Router, placed: Placed, links: list[Link]) -> Inputs:
    inputs: Inputs = defaultdict(list)
    for link in links:
        target = (link.receiver, link.input)
        route = router.route(placed.boxes[link.sender], placed.boxes[link.receiver], target)
        inputs[target].append((looks.corners(route), looks.link_width(link.effect)))
    return inputs


def _readings(router: Router, placed: Placed) -> Iterator[Shape]:
    """From heads to the token that they read, unless they stand on it."""
    tokens = {token.position: (token, middle) for token, middle in placed.tokens}
    for box, rect in placed.boxes.items():
        if box.source is None or box.source == box.position:
            continue
        token, middle = tokens[box.source]
        middle += bool(token.contrast)  # beside its stem
        route = router.route(rect, Rect(middle - 1, 0, middle + 1, TOKEN_HEIGHT), box.source)
        yield from looks.reading_line(looks.corners(route))


def _tokens(placed: Placed, other_row: str) -> Iterator[Shape]:
    used = {box.position for box in placed.boxes}
    used |= {box.source for box in placed.boxes if box.source is not None}
    embedding = next(rect for box, rect in placed.boxes.items() if box.kind == EMBEDDING)
    for token, _ in placed.tokens:
        if token.position in placed.bands:
            yield looks.band(placed.bands[token.position], token)
    for token, middle in placed.tokens:
        yield from looks.token_shapes(token, middle, is_used=token.position in used)
        if token.contrast:
            yield looks.stem(middle, embedding.bottom)
    first, middle = placed.tokens[0]
    leftmost_band = min(PITCH * rect.left for rect in placed.bands.values())
    x = min(PITCH * middle - first.width / 2, leftmost_band) - MARGIN_NAMES
    yield Lettering("text", x, looks.TOKEN_TOP / 2, SMALL_SIZE, FAINT, bold=True, centred=False)
    yield Lettering(other_row, x, looks.CONTRAST_Y, SMALL_SIZE, FAINT, bold=True, centred=False)


def _extent(shapes: list[Shape]) -> tuple[float, float, float]:
    """The left, the right and the top."""
    points: list[XY] = []
    for shape in shapes:
        if isinstance(shape, Line):
            points += shape.points
        else:
            width = text_width(shape.text, shape.size, shape.bold)
            left = shape.x - width / 2 if shape.centred else shape.x
            points += [(left, shape.y), (left + width, shape.y)]
    xs, ys = zip(*points, strict=True)
    return min(xs), max(xs), max(ys)


def drawing(tokens: pd.DataFrame, boxes: list[Box], links: list[Link], wording: Wording) -> Drawing:
    """`tokens` has a position, a token and a contrast. The boxes go from the bottom up."""
    outcome = wording.outcome
    labels = {box: box_label(box, outcome if box.kind == LOGITS else box.reads) for box in boxes}
    placed = place(labels, links, shown_tokens(tokens, boxes))

    router = _router(placed)
    inputs = _routed_links(router, placed, links)
    readings = list(_readings(router, placed))
    shapes = [*_tokens(placed, wording.other_row), *readings]
    for (_, into), paths in reversed(inputs.items()):  # the strongest in front
        shapes += looks.link_lines(paths, into)
    for box, rect in placed.boxes.items():
        shapes += looks.box_shapes(box, rect, labels[box])
    for (_, into), (strongest, *_) in inputs.items():
        shapes += looks.link_end(*strongest, into)

    left, right, top = _extent(shapes)
    shapes += looks.layer_axis(left, top)
    right = max(right, left + LEAST_WIDTH)
    lines = looks.paragraph(wording.caption, left, CAPTION_Y, right - left)
    shapes += [*looks.key_samples(wording.links, bool(readings), left, KEY_Y), *lines]
    return Drawing(left - MARGIN, lines[-1].y - MARGIN, right + MARGIN, top + MARGIN, shapes)


def graph_drawing(
    tokens: pd.DataFrame, nodes: pd.DataFrame, edges: pd.DataFrame, summary: pd.DataFrame
) -> Drawing:
    """Of a task."""
    (task,) = records(summary)
    boxes = boxes_of(tokens, nodes)
    links = links_of(boxes, edges)
    outcome = f"{label(task.answer)} over {label(task.versus)}"
    caption = looks.caption(task, nodes, edges, boxes, links)
    wording = Wording(outcome, "contrast", looks.link_meanings(links), caption)
    return drawing(tokens, boxes, links, wording)
