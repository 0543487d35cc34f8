"""A report's figures. One whose data and code have not changed is not drawn again."""

from __future__ import annotations

import hashlib
import inspect
import io
import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVarTuple

import pandas as pd

from qkov.report import tokens
from qkov.report.figures import style
from qkov.store.atomic import write_bytes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Data = TypeVarTuple("Data")  # what a figure is drawn from

STAMP = "qkov-figure "  # in a PNG's comment, followed by the digest of what it was drawn from
DIGEST_LETTERS = 32
HEADER_BYTES = 512  # the comment lies within so many bytes of the file's start
READABLE_LETTERS = 30  # of a name that has to be changed to suit a file


def slug(name: str) -> str:
    """A name that is safe and distinct on any file system."""
    if re.fullmatch(r"[a-z0-9_-]{1,40}", name):
        return name
    readable = re.sub(r"[^a-z0-9_-]+", "_", name.lower())[:READABLE_LETTERS]
    distinct = hashlib.sha256(name.encode()).hexdigest()[:8]
    return f"{readable}-{distinct}"


def _stamped_digest(path: Path) -> bytes:
    """Empty for a file that is not one of qkov's figures."""
    with path.open("rb") as file:
        header = file.read(HEADER_BYTES)
    _, _, after_stamp = header.partition(STAMP.encode())
    return after_stamp[:DIGEST_LETTERS]


def _as_bytes(value: object) -> bytes:
    """In full: the `repr` of a long table leaves rows out."""
    if isinstance(value, pd.DataFrame | pd.Series):
        return value.to_csv(index=False).encode()
    return repr(value).encode()


def _code_files(draw: Callable[..., None]) -> list[Path]:
    """A function in a package's __init__.py draws with the whole package."""
    own = Path(inspect.getfile(draw))
    files = sorted(own.parent.glob("*.py")) if own.name == "__init__.py" else [own]
    return [*files, *(Path(inspect.getfile(module)) for module in (style, tokens))]


def _digest(draw: Callable[..., None], data: Iterable[object]) -> str:
    """Of everything that decides how a figure looks: the code that draws it, and its data."""
    code = [file.read_bytes() for file in _code_files(draw)]
    everything = b"\0".join([*code, *map(_as_bytes, data)])
    return hashlib.sha256(everything).hexdigest()[:DIGEST_LETTERS]


def _fix_layout(figure: Figure) -> None:
    """Place the axes once and for all. `savefig` would draw the whole figure twice to do so."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    FigureCanvasAgg(figure)  # which measures the text
    ConstrainedLayoutEngine().execute(figure)
    figure.set_layout_engine(None)


def _png(figure: Figure, comment: str | None = None) -> bytes:
    png = io.BytesIO()
    figure.savefig(png, format="png", metadata={"Software": None, "Comment": comment})
    return png.getvalue()


class Gallery:
    """The figures of one document, which are held in memory until `write`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.drawn: dict[str, bytes | None] = {}  # None: the file on disk is up to date

    def add(self, name: str, draw: Callable[[Figure, *Data], None], *data: *Data) -> str:
        """The link to the figure that `draw(figure, *data)` makes."""
        digest = _digest(draw, data)
        path = self.folder / f"{name}.png"
        if path.is_file() and _stamped_digest(path) == digest.encode():
            self.drawn[path.name] = None
        else:
            with style.new_figure() as figure:
                draw(figure, *data)
                _fix_layout(figure)
                self.drawn[path.name] = _png(figure, STAMP + digest)
        folder_link = self.folder.name.replace(" ", "%20")
        return f"{folder_link}/{path.name}"

    def write(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        for name, png in self.drawn.items():
            if png:
                write_bytes(self.folder / name, png)

    def remove_stale(self) -> None:
        """Remove the figures of earlier reports, and none of the user's files."""
        for path in self.folder.glob("*.png"):
            if path.name not in self.drawn and _stamped_digest(path):
                path.unlink()


class LiveGallery(Gallery):
    """Keeps the figures themselves, and writes nothing."""

    def __init__(self) -> None:
        self.figures: dict[str, Figure] = {}

    def add(self, name: str, draw: Callable[[Figure, *Data], None], *data: *Data) -> str:
        with style.new_figure() as figure:
            draw(figure, *data)
        # So that Jupyter shows it without pyplot.
        figure._repr_png_ = partial(_png, figure)  # type: ignore[attr-defined]
        self.figures[name] = figure
        return name
