"""How every figure looks. matplotlib is imported only when one has to be drawn."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from qkov.report.tokens import escaped, visible

Figure = Any  # matplotlib.figure.Figure

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
BLUE, RED, GREEN, ORANGE = "#0072B2", "#D55E00", "#009E73", "#E69F00"
SKY, PINK, YELLOW, GREY = "#56B4E9", "#CC79A7", "#F0E442", "#8C8C8C"
WIDTH = 9.0
SETTINGS = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "savefig.dpi": 100,
    "text.parse_math": False,
}


@contextmanager
def new_figure() -> Iterator[Figure]:
    import matplotlib.figure
    import matplotlib.style

    with matplotlib.style.context(["default", SETTINGS]):
        yield matplotlib.figure.Figure(figsize=(WIDTH, 3.4), layout="constrained")


def label(text: str, most: int = 16, spaces: bool = True) -> str:
    """A token as the figure's font can draw it."""
    from matplotlib.font_manager import findfont, get_font

    font = get_font(findfont("DejaVu Sans"))
    shown = "".join(c if font.get_char_index(ord(c)) else escaped(c) for c in visible(text, spaces))
    return shown if len(shown) <= most else shown[: most - 1] + "…"
