"""A report's figures. One whose data and code have not changed is not drawn again."""

import hashlib
import inspect
import io
import pickle
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from qkov.report import tokens
from qkov.report.figures import style
from qkov.store.atomic import write_bytes

STAMP = b"qkov-figure "  # in a PNG's comment, followed by the digest of what it was drawn from
HEADER_BYTES = 512


def slug(name: str) -> str:
    """A name that is safe and distinct on any file system."""
    if re.fullmatch(r"[a-z0-9_-]{1,40}", name):
        return name
    plain = re.sub(r"[^a-z0-9_-]+", "_", name.lower())[:30]
    return f"{plain}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _stamp_of(path: Path) -> bytes:
    """Empty for a file that is not one of qkov's figures."""
    with path.open("rb") as file:
        return file.read(HEADER_BYTES).partition(STAMP)[2][:32]


def _as_bytes(value: Any) -> bytes:
    if isinstance(value, pd.DataFrame | pd.Series):
        return value.to_csv(index=False).encode()
    return pickle.dumps(value.tolist()) if isinstance(value, np.ndarray) else repr(value).encode()


def _png(figure: style.Figure, comment: str | None = None) -> bytes:
    png = io.BytesIO()
    figure.savefig(png, format="png", metadata={"Software": None, "Comment": comment})
    return png.getvalue()


class Gallery:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.drawn: dict[str, bytes | None] = {}  # None: the file on disk is up to date

    def add(self, name: str, draw: Callable[..., None], *data: Any) -> str:
        """The link to the figure that `draw(figure, *data)` makes."""
        code = [Path(inspect.getfile(part)).read_bytes() for part in (draw, style, tokens)]
        digest = hashlib.sha256(b"\0".join([*code, *map(_as_bytes, data)])).hexdigest()[:32]
        path = self.folder / f"{name}.png"
        self.drawn[path.name] = None
        if not path.is_file() or _stamp_of(path) != digest.encode():
            with style.new_figure() as figure:
                draw(figure, *data)
                self.drawn[path.name] = _png(figure, STAMP.decode() + digest)
        return f"{self.folder.name.replace(' ', '%20')}/{path.name}"

    def write(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        for name, png in self.drawn.items():
            if png:
                write_bytes(self.folder / name, png)

    def remove_stale(self) -> None:
        """Remove the figures of earlier reports, and none of the user's files."""
        for path in self.folder.glob("*.png"):
            if path.name not in self.drawn and _stamp_of(path):
                path.unlink()


class LiveGallery(Gallery):
    """Keeps the figures themselves, and writes nothing."""

    def __init__(self) -> None:
        self.figures: dict[str, style.Figure] = {}

    def add(self, name: str, draw: Callable[..., None], *data: Any) -> str:
        with style.new_figure() as figure:
            draw(figure, *data)
        figure._repr_png_ = partial(_png, figure)  # so that Jupyter shows it without pyplot
        self.figures[name] = figure
        return name
