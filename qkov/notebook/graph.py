"""What `Circuits.graph` gives."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import pandas as pd

from qkov.report.figures.graph import task_graph
from qkov.report.gallery import LiveGallery
from qkov.store.table import Rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# From rows, and the number of edges or None, to `kept` and `miss`.
Scorer = Callable[[Iterable[object], int | None], tuple[float, float]]


class Graph:
    """A task's graph. Its tables are those of data/graph/."""

    def __init__(self, tables: Iterable[Rows], scorer: Scorer) -> None:
        by_name = {rows.table.name: rows.data.to_pandas() for rows in tables}
        self.summary: pd.DataFrame = by_name["graph/summary"]
        self.tokens: pd.DataFrame = by_name["graph/tokens"]
        self.edges: pd.DataFrame = by_name["graph/edges"]
        self.curve: pd.DataFrame = by_name["graph/curve"]
        self.nodes: pd.DataFrame = by_name["graph/nodes"]
        self.neurons: pd.DataFrame = by_name["graph/neurons"]
        self._scorer = scorer

    def __repr__(self) -> str:
        summary = self.summary.iloc[0]
        rows = f"{summary['held_out']} held-out rows"
        if not summary["held_out"]:
            rows = f"the {summary['searched']} rows that ranked it, by gradients alone"
        return (
            f"<Graph of {summary['edges']} edges: kept {summary['kept']:.2f} and "
            f"miss {summary['miss']:.2f}, on {rows}>"
        )

    def score(self, rows: Iterable[object], edges: int | None = None) -> "pd.Series[float]":
        """`kept` and `miss` on these rows: of the graph, or of the ranking's first `edges`."""
        return pd.Series(self._scorer(rows, edges), index=["kept", "miss"])

    def figure(self) -> "Figure":
        gallery = LiveGallery()
        gallery.add("graph", task_graph, self.tokens, self.nodes, self.edges, self.summary)
        return gallery.figures["graph"]
