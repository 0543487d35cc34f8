"""How every figure looks. matplotlib is imported only when one has to be drawn."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from qkov.report.tokens import escaped, visible

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
BLUE = "#0072B2"
RED = "#D55E00"
GREEN = "#009E73"
ORANGE = "#E69F00"
SKY = "#56B4E9"
PINK = "#CC79A7"
YELLOW = "#F0E442"
GREY = "#8C8C8C"

WIDTH = 9.0  # in inches, as all sizes of figures are
USUAL_HEIGHT = 3.4
SETTINGS = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.dpi": 100,
    "text.parse_math": False,  # or a token with two dollar signs would be read as a formula
}


@contextmanager
def new_figure() -> Iterator[Figure]:
    """An empty figure, which the user's own matplotlib settings do not reach."""
    import matplotlib.figure
    import matplotlib.style

    with matplotlib.style.context(["default", SETTINGS]):
        yield matplotlib.figure.Figure(figsize=(WIDTH, USUAL_HEIGHT), layout="constrained")


def label(text: str, most: int = 16, spaces: bool = True) -> str:
    """A token as the figure's font can draw it, in at most `most` characters."""
    from matplotlib.font_manager import findfont, get_font

    font = get_font(findfont("DejaVu Sans"))

    def drawable(character: str) -> str:
        return character if font.get_char_index(ord(character)) else escaped(character)

    shown = "".join(map(drawable, visible(text, spaces)))
    return shown if len(shown) <= most else shown[: most - 1] + "…"
