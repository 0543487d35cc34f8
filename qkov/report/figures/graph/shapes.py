"""The few shapes that matplotlib and the explorer both draw. Sizes are in points, with y upward."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

XY = tuple[float, float]

FONT = "DejaVu Sans"
INK = "#1B1F24"
FAINT = "#59626D"
WHITE = "#FFFFFF"
NONE = "none"
LINE_HEIGHT = 1.25  # of the font's size
CURVE_STEPS = 6  # straight pieces in a rounded corner


class Line(NamedTuple):
    """With a `fill`, it is closed."""

    points: Sequence[XY]
    colour: str = NONE
    width: float = 0.0
    fill: str = NONE
    dashes: tuple[float, ...] = ()


class Lettering(NamedTuple):
    text: str
    x: float
    y: float  # of its middle
    size: float
    colour: str = INK
    bold: bool = False
    centred: bool = True  # or it starts at x
    position: int | None = None  # in the text, of the box that it stands in

    @property
    def baseline(self) -> float:
        return self.y - 0.36 * self.size  # half the height of a capital


Shape = Line | Lettering


class Drawing(NamedTuple):
    left: float
    bottom: float
    right: float
    top: float
    shapes: list[Shape]  # from the back to the front


@cache
def text_width(text: str, size: float, bold: bool = False) -> float:
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    font = FontProperties(family=FONT, size=size, weight="bold" if bold else "normal")
    width, _, _ = text_to_path.get_text_width_height_descent(text, font, ismath=False)
    return float(width)


def wrapped(text: str, size: float, width: float) -> list[str]:
    lines: list[str] = []
    for word in text.split():
        if lines and text_width(f"{lines[-1]} {word}", size) <= width:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return lines


def _between(start: XY, end: XY, share: float) -> XY:
    return start[0] + share * (end[0] - start[0]), start[1] + share * (end[1] - start[1])


def _corner(before: XY, corner: XY, after: XY, radius: float) -> list[XY]:
    """A quadratic curve, which takes at most half of either side."""
    if not radius:
        return [corner]
    reach = min(radius, math.dist(before, corner) / 2, math.dist(corner, after) / 2)
    start = _between(corner, before, reach / math.dist(before, corner))
    end = _between(corner, after, reach / math.dist(corner, after))
    shares = [step / CURVE_STEPS for step in range(CURVE_STEPS + 1)]
    return [
        _between(_between(start, corner, share), _between(corner, end, share), share)
        for share in shares
    ]


def with_round_corners(points: Sequence[XY], radius: float) -> list[XY]:
    corners = zip(points, points[1:], points[2:], strict=False)
    curves = [point for corner in corners for point in _corner(*corner, radius)]
    return [points[0], *curves, points[-1]]


def outline(left: float, bottom: float, right: float, top: float, radius: float) -> list[XY]:
    corners = [(left, bottom), (right, bottom), (right, top), (left, top)]
    return with_round_corners([corners[-1], *corners, corners[0]], radius)[1:-1]


def circle(centre: XY, radius: float) -> list[XY]:
    steps = 4 * CURVE_STEPS
    angles = [2 * math.pi * step / steps for step in range(steps)]
    return [(centre[0] + radius * math.cos(a), centre[1] + radius * math.sin(a)) for a in angles]
