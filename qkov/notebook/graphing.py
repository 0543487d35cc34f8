"""`Circuits.graph`: from rows as people pass them to a graph, and its scores on other rows."""

from collections.abc import Mapping
from pathlib import Path

from qkov.analyses.graph.params import GraphParams
from qkov.analyses.graph.scoring import Score, scores
from qkov.analyses.graph.wiring import Wiring
from qkov.analyses.graph.work import TRIED_ROWS, Found, batches_of, find_graph
from qkov.circuits.factors import Factors
from qkov.inputs.tasks import MOST_ROWS
from qkov.models.run.model import Model
from qkov.notebook.rows import GivenRows, runnable
from qkov.params.reading import parse


def graph_of_rows(
    model: Model, factors: Factors, given: GivenRows, settings: Mapping[str, object]
) -> Found:
    """`settings` are keys of params.yaml's `graph`."""
    params = parse({"rows": MOST_ROWS, **settings}, GraphParams, Path("graph"))
    rows, measured = runnable(model, given, TRIED_ROWS)
    return find_graph(measured, factors, rows, params)


def score_on_rows(model: Model, given: GivenRows, edges: list[int]) -> Score:
    """`edges` are places in the model's wiring."""
    rows, _ = runnable(model, given, TRIED_ROWS)
    wiring = Wiring(model.arch)
    (score,) = scores(wiring, [wiring.graph(edges)], batches_of(model, rows))
    return score
