"""A drawing's shapes, as the explorer's scripts take them."""

from qkov.report.explorer.values import JsObject, rounded
from qkov.report.figures.graph.shapes import Drawing, Line, Shape


def _shape(shape: Shape) -> JsObject:
    """With y downward, as in SVG."""
    if isinstance(shape, Line):
        points = rounded([(x, -y) for x, y in shape.points], digits=1)
        return {**shape._asdict(), "points": points, "width": round(shape.width, 2)}
    return {**shape._asdict(), "x": round(shape.x, 1), "y": round(-shape.baseline, 1)}


def figure_shapes(drawing: Drawing) -> JsObject:
    left, bottom, right, top, shapes = drawing
    return {
        "view": rounded([left, -top, right - left, top - bottom], digits=1),
        "shapes": [_shape(shape) for shape in shapes],
    }
