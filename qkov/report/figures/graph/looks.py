"""The shapes of each part of a graph's figure, and of the key and the caption under it."""

import math
from collections.abc import Iterator
from typing import Protocol

import pandas as pd

from qkov.report.figures.graph.parts import EMBEDDING, LOGITS, Box, Link
from qkov.report.figures.graph.placing import (
    OPPOSING_INK,
    PITCH,
    SMALL_SIZE,
    TOKEN_HEIGHT,
    TOKEN_SIZE,
    Label,
    Token,
)
from qkov.report.figures.graph.routing import Rect, Route
from qkov.report.figures.graph.shapes import (
    FAINT,
    INK,
    LINE_HEIGHT,
    NONE,
    WHITE,
    XY,
    Lettering,
    Line,
    Shape,
    circle,
    outline,
    text_width,
    with_round_corners,
    wrapped,
)
from qkov.report.figures.style import BLUE, GREEN, GREY, ORANGE, PINK
from qkov.report.markdown import counted, listing, number

INPUT_COLOURS = {"Q": ORANGE, "K": PINK, "V": GREEN, "": "#4A535E"}
BOX_COLOURS = {  # the outline's, and the fill
    "heads": (BLUE, "#E1EFF8"),
    "mlps": (FAINT, "#E4E6EA"),
    EMBEDDING: (INK, WHITE),
    LOGITS: (INK, WHITE),
}
OPPOSING_COLOURS = (OPPOSING_INK, "#FCE9DC")
BAND = "#F5F6F8"
CHANGED = "#FFF3B8"
BOX_RADII = {"heads": 6.0, "mlps": 0.0, EMBEDDING: 3.0, LOGITS: 3.0}
BEND_RADIUS = 9
THINNEST, THICKEST = 0.6, 4.2  # for effects of 0, and of 1 or more
CASING = 2.4  # of white round a link, which shows that it crosses another and does not join it
PORT_RADIUS = 4.8
ARROW_LENGTH = 5.5
TOKEN_TOP = PITCH * TOKEN_HEIGHT
CONTRAST_Y = -9
AXIS_INSET = 8


def corners(route: Route) -> list[XY]:
    turns = [
        point
        for before, point, after in zip(route, route[1:], route[2:], strict=False)
        if before[0] != after[0] and before[1] != after[1]
    ]
    return [(PITCH * x, PITCH * y) for x, y in (route[0], *turns, route[-1])]


def _short_of_end(points: list[XY], back: float, aside: float = 0) -> XY:
    (last_x, last_y), (x, y) = points[-2:]
    length = math.dist(points[-2], points[-1])
    along_x = (x - last_x) / length
    along_y = (y - last_y) / length
    return x - back * along_x - aside * along_y, y - back * along_y + aside * along_x


def link_width(effect: float) -> float:
    return THINNEST + (THICKEST - THINNEST) * math.sqrt(min(1, effect))


def link_lines(paths: list[tuple[list[XY], float]], into: str) -> Iterator[Shape]:
    """The links into one input, each as its corners and its width."""
    back = ARROW_LENGTH - 1 + (PORT_RADIUS if into else 0)
    curves = [
        (with_round_corners([*points[:-1], _short_of_end(points, back)], BEND_RADIUS), width)
        for points, width in paths
    ]
    yield from (Line(curve, WHITE, width + CASING) for curve, width in curves)
    yield from (Line(curve, INPUT_COLOURS[into], width) for curve, width in curves)


def link_end(points: list[XY], width: float, into: str) -> Iterator[Shape]:
    """An arrowhead, and the letter of a head's input."""
    tip = PORT_RADIUS - 0.5 if into else 0.5
    barbs = [_short_of_end(points, tip + ARROW_LENGTH, side * (2 + width / 2)) for side in (-1, 1)]
    yield Line([_short_of_end(points, tip), *barbs], fill=INPUT_COLOURS[into])
    if into:
        yield Line(circle(points[-1], PORT_RADIUS), INPUT_COLOURS[into], 1.1, fill=WHITE)
        yield Lettering(into, *points[-1], size=6, bold=True)


def reading_line(points: list[XY]) -> Iterator[Shape]:
    """Drawn from the token, so that the dots of lines that merge fall together."""
    yield Line(with_round_corners(points[::-1], BEND_RADIUS), BLUE, 0.8, dashes=(1.0, 2.2))
    yield Line(circle(points[-1], 1.8), fill=BLUE)


def box_shapes(box: Box, rect: Rect, label: Label) -> Iterator[Shape]:
    left, bottom, right, top = (PITCH * side for side in rect)
    colour, fill = OPPOSING_COLOURS if box.opposes else BOX_COLOURS[box.kind]
    edge = outline(left, bottom, right, top, BOX_RADII[box.kind])
    yield Line(edge, colour, 1.0, fill, dashes=(4.0, 2.0) if box.opposes else ())
    for text in label.texts:
        yield text._replace(
            x=text.x + (left + right) / 2,
            y=text.y + (top + bottom + label.height) / 2,
            position=box.position,
        )


def band(rect: Rect, token: Token) -> Line:
    """A token's column, which narrows to the token."""
    left, bottom, right, top = (PITCH * side for side in rect)
    middle = PITCH * rect.middle
    foot_left = middle - token.width / 2
    foot_right = middle + token.width / 2
    right_side = [(foot_right, TOKEN_TOP), (right, bottom), (right, top)]
    left_side = [(left, top), (left, bottom), (foot_left, TOKEN_TOP)]
    return Line(with_round_corners([*right_side, *left_side], BEND_RADIUS), "#E4E6EA", 0.5, BAND)


def token_shapes(token: Token, middle: int, is_used: bool) -> Iterator[Shape]:
    x = PITCH * middle
    if is_used or token.contrast:
        edge = outline(x - token.width / 2 + 1, 0, x + token.width / 2 - 1, TOKEN_TOP, radius=3)
        yield Line(edge, GREY, 0.6, fill=CHANGED if token.contrast else WHITE)
    yield Lettering(token.text, x, TOKEN_TOP / 2, TOKEN_SIZE, INK if is_used else FAINT)
    if token.contrast:
        yield Lettering(token.contrast, x, CONTRAST_Y, TOKEN_SIZE, FAINT)


def stem(middle: int, top: int) -> Line:
    """From a changed token up to the embedding."""
    return Line([(PITCH * middle, TOKEN_TOP), (PITCH * middle, PITCH * top)], INK, 0.8, NONE)


def layer_axis(left: float, top: float) -> Iterator[Shape]:
    x = left + AXIS_INSET
    arrow = [(x, TOKEN_TOP + 2 * PITCH), (x, top - 3 * PITCH)]
    barbs = [_short_of_end(arrow, ARROW_LENGTH, aside) for aside in (-2.2, 2.2)]
    yield Line(arrow, GREY, 0.6)
    yield Line([arrow[-1], *barbs], fill=GREY)
    yield Lettering("layers", left, top - 2 * PITCH, SMALL_SIZE, FAINT, bold=True, centred=False)


# The key and the caption

INPUT_NAMES = {"Q": "queries", "K": "keys", "V": "values", "": "an MLP or the logits"}
SAMPLE_LENGTH = 28
SAMPLE_WIDTH = 1.6
SPACE = 5
FILLED = 0.94  # of a line: letters come out a little wider once they are fitted to pixels


class Summary(Protocol):
    """A row of graph/summary."""

    held_out: int
    searched: int
    all_edges: int
    edges: int
    kept: float
    answer: str
    versus: str


def link_meanings(links: list[Link]) -> dict[str, str]:
    """For the kinds of link that a task's figure has."""
    inputs = {link.input for link in links}
    return {into: f"into {name}" for into, name in INPUT_NAMES.items() if into in inputs}


def key_samples(links: dict[str, str], has_readers: bool, x: float, y: float) -> Iterator[Shape]:
    """A line of samples. `links` has what a link into each input means."""
    meanings: dict[str | None, str] = dict(links.items())
    if has_readers:
        meanings[None] = "the token that heads read"
    for into, meaning in meanings.items():
        sample = [(x, y), (x + SAMPLE_LENGTH, y)]
        if into is None:
            yield from reading_line(sample)
        else:
            yield from link_lines([(sample, SAMPLE_WIDTH)], into)
            yield from link_end(sample, SAMPLE_WIDTH, into)
        x += SAMPLE_LENGTH + SPACE + (PORT_RADIUS if into else 0)
        yield Lettering(meaning, x, y, SMALL_SIZE, centred=False)
        x += text_width(meaning, SMALL_SIZE) + 2 * SPACE


def caption(
    summary: Summary, nodes: pd.DataFrame, edges: pd.DataFrame, boxes: list[Box], links: list[Link]
) -> str:
    """What the graph keeps, what the numbers are, and all that the figure leaves out."""
    if summary.held_out:
        rows = f"{counted(summary.held_out, 'row')} that the search never saw"
    else:
        rows = "the rows that chose it"
    sentences = [
        f"The graph has {summary.edges:,} of the model's {counted(summary.all_edges, 'edge')}, "
        f"and keeps {number(summary.kept, '.0%')} of the gap on {rows}."
    ]
    if any(box.effects for box in boxes):
        sentences.append(
            "Under a name is the share of the gap that returns with its output on that token "
            "alone, in the whole model, where later heads may undo it. "
            "A link is wider where more is at stake in its edges."
        )
    box_of = {name: box for box in boxes for name in box.names}
    edges = edges[edges["in_graph"]]
    within = sum(
        sender in box_of and box_of[sender] == box_of.get(receiver)
        for sender, receiver in zip(edges["sender"], edges["receiver"], strict=True)
    )
    weaker = len(edges) - within - sum(link.edges for link in links)
    unseen = [name for name in nodes["node"] if name not in box_of]
    left_out = []
    if within:
        left_out.append(f"{counted(within, 'edge')} within boxes")
    if weaker:
        left_out.append(counted(weaker, "weaker edge"))
    if unseen:
        left_out.append(f"{counted(len(unseen), 'weaker node')} ({listing(unseen)})")
    if left_out:
        sentences.append(f"Not drawn: {listing(left_out)}.")
    return " ".join(sentences)


def paragraph(text: str, x: float, top: float, width: float) -> list[Lettering]:
    return [
        Lettering(line, x, top - place * LINE_HEIGHT * SMALL_SIZE, SMALL_SIZE, FAINT, centred=False)
        for place, line in enumerate(wrapped(text, SMALL_SIZE, FILLED * width))
    ]
