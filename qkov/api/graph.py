"""What `Circuits.graph` gives."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from os import PathLike
from typing import TYPE_CHECKING

import pandas as pd

from qkov.measures.tasks import explains_task
from qkov.report.figures.graph import task_graph
from qkov.report.gallery import live_figure
from qkov.report.markdown import listing
from qkov.runtime.errors import QkovError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from qkov.analyses.graph.work import Found
    from qkov.api.changed_model import Runner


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
        self.values: pd.DataFrame = by_name["graph/values"]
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
        edges: int | Iterable[object] | None = None,
        nodes: Iterable[str] | None = None,
        columns: Mapping[str, str] | None = None,
    ) -> "pd.Series[float]":
        """`kept` and `miss` on these rows: of this graph, or of a hypothesis of your own.

        `edges` is a count from the ranking's start, some rows of `self.edges`, or a list of
        (sender, receiver, input). `nodes` stands for every edge among them and the two ends.
        """
        if edges is not None and nodes is not None:
            raise QkovError("Give edges or nodes, and not both.")
        if edges is None:
            edges = self._found.size if nodes is None else []
        if isinstance(edges, pd.DataFrame):
            edges = edges[["sender", "receiver", "input"]].to_numpy().tolist()
        ranked = []
        if isinstance(edges, Integral) and int(edges) >= 0:
            ranked, edges = self._found.ranking[: int(edges)], []
        if not isinstance(edges, Iterable) or isinstance(edges, str):
            raise QkovError(f"edges is {edges!r}, but must be a whole number from 0 up, or a list.")
        from qkov.api.tasks import score_on_rows

        nodes = [nodes] if isinstance(nodes, str) else nodes
        score = self._runner.call({}, score_on_rows, rows, columns, ranked, edges, nodes)
        return pd.Series(score._asdict(), dtype=float)

    def figure(self) -> "Figure":
        if not self.explains_task:
            raise QkovError(
                f"This graph misses by {self.summary['miss'].iloc[0]:.2f}, which is too far off to "
                "draw. Give 12 different rows or more, or allow more edges=."
            )
        return live_figure(task_graph, self.tokens, self.nodes, self.edges, self.summary)
