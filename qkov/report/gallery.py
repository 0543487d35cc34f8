"""A report's figures. One whose data and code have not changed is not drawn again."""

from __future__ import annotations

import hashlib
import inspect
import io
import os
import re
from collections.abc import Callable, Iterable
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, TypeVarTuple

import pandas as pd

from qkov.report import tokens
from qkov.report.figures import style
from qkov.store.atomic import write_bytes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Data = TypeVarTuple("Data")  # what a figure is drawn from

# A PNG's comment has the digest of what it was drawn from. Earlier releases left out the name.
STAMP = re.compile(rb"qkov-figure (?P<digest>[0-9a-f]{32})(?: as (?P<name>[\w-]+\.png))?")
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


def _stamped_digest(path: Path) -> str:
    """Empty if this is not one of qkov's figures. A copy under another name is the user's."""
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        stamp = STAMP.search(file.read(HEADER_BYTES))
    is_own = stamp and stamp["name"] in (None, os.fsencode(path.name))
    return stamp["digest"].decode() if stamp and is_own else ""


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

    def _path_for(self, name: str) -> Path:
        """NAME.png, or NAME-2.png and so on where a file of the user's has that name."""
        paths = (self.folder / f"{name}{f'-{n}' if n > 1 else ''}.png" for n in count(1))
        unused = (path for path in paths if path.name not in self.drawn)
        return next(path for path in unused if not os.path.lexists(path) or _stamped_digest(path))

    def add(self, name: str, draw: Callable[[Figure, *Data], None], *data: *Data) -> str:
        """The link to the figure that `draw(figure, *data)` makes."""
        digest = _digest(draw, data)
        path = self._path_for(name)
        if _stamped_digest(path) == digest:
            self.drawn[path.name] = None
        else:
            with style.new_figure() as figure:
                draw(figure, *data)
                _fix_layout(figure)
                self.drawn[path.name] = _png(figure, f"qkov-figure {digest} as {path.name}")
        folder_link = self.folder.name.replace(" ", "%20")
        return f"{folder_link}/{path.name}"

    def keep_those_in(self, document: str) -> None:
        """A section that has no finding shows none of its figures."""
        self.drawn = {name: png for name, png in self.drawn.items() if f"/{name})" in document}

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


def live_figure(draw: Callable[[Figure, *Data], None], *data: *Data) -> Figure:
    """A figure to change or to save, which Jupyter shows without pyplot."""
    with style.new_figure() as figure:
        draw(figure, *data)
    figure._repr_png_ = partial(_png, figure)  # type: ignore[attr-defined]
    return figure


class LiveGallery(Gallery):
    """Keeps the figures themselves, and writes nothing."""

    def __init__(self) -> None:
        self.figures: dict[str, Figure] = {}

    def add(self, name: str, draw: Callable[[Figure, *Data], None], *data: *Data) -> str:
        self.figures[name] = live_figure(draw, *data)
        return name
