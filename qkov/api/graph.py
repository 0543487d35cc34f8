"""What `Circuits.graph` gives."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from os import PathLike
from typing import TYPE_CHECKING

import pandas as pd

from qkov.measures.tasks import explains_task
from qkov.report.figures.graph import task_graph
from qkov.report.gallery import LiveGallery
from qkov.report.markdown import listing
from qkov.runtime.errors import QkovError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from qkov.analyses.graph.work import Found
    from qkov.api.running import Runner


class Graph:
    """A task's graph. Its tables are those of data/graph/."""

    def __init__(self, found: "Found", runner: "Runner") -> None:
        by_name = {rows.table.name: rows.data.to_pandas() for rows in found.tables}
        self.summary: pd.DataFrame = by_name["graph/summary"]
        self.tokens: pd.DataFrame = by_name["graph/tokens"]
        self.edges: pd.DataFrame = by_name["graph/edges"]
        self.curve: pd.DataFrame = by_name["graph/curve"]
        self.nodes: pd.DataFrame = by_name["graph/nodes"]
        self.neurons: pd.DataFrame = by_name["graph/neurons"]
        self.left_out: pd.DataFrame = by_name["graph/left_out"]
        self.explains_task = explains_task(self.summary["miss"].iloc[0])
        self._found = found
        self._runner = runner

    def __repr__(self) -> str:
        summary = self.summary.iloc[0]
        rows = f"{summary['held_out']} held-out rows"
        if not summary["held_out"]:
            rows = f"the {summary['searched']} rows that ranked it, by gradients alone"
        if not self.explains_task:
            return (
                f"<No small graph was found: the best has {summary['edges']} edges, and misses by "
                f"{summary['miss']:.2f} on {rows}>"
            )
        left_out = self.left_out["node"].tolist()
        lacks = f". It leaves out {listing(left_out, len(left_out))}" if left_out else ""
        return (
            f"<Graph of {summary['edges']} edges: kept {summary['kept']:.2f} and "
            f"miss {summary['miss']:.2f}, on {rows}{lacks}>"
        )

    def score(
        self,
        rows: Iterable[object] | PathLike[str],
        edges: int | None = None,
        columns: Mapping[str, str] | None = None,
    ) -> "pd.Series[float]":
        """`kept` and `miss` on these rows: of the graph, or of the ranking's first `edges`."""
        size = self._found.size if edges is None else edges
        if not isinstance(size, Integral) or size < 0:
            raise QkovError(f"edges is {edges!r}, but must be a whole number from 0 up.")
        return pd.Series(self._runner.score(rows, columns, self._found.ranking[:size])._asdict())

    def figure(self) -> "Figure":
        if not self.explains_task:
            raise QkovError(
                f"This graph misses by {self.summary['miss'].iloc[0]:.2f}, which is too far off to "
                "draw. Give 12 different rows or more, or allow more edges=."
            )
        gallery = LiveGallery()
        gallery.add("graph", task_graph, self.tokens, self.nodes, self.edges, self.summary)
        return gallery.figures["graph"]
