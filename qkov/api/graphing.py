"""`Circuits.graph`: from rows as people pass them to a graph, and its scores on other rows."""

from collections.abc import Mapping
from pathlib import Path

from qkov.analyses.graph.params import GraphParams
from qkov.analyses.graph.scoring import Score, scores
from qkov.analyses.graph.wiring import Wiring
from qkov.analyses.graph.work import TRIED_ROWS, Found, batches_of, find_graph
from qkov.api.rows import GivenRows, runnable
from qkov.circuits.factors import Factors
from qkov.inputs.tasks import MOST_ROWS
from qkov.measures.tasks import LEAST_ACCURACY
from qkov.models.run.model import Model
from qkov.params.reading import parse
from qkov.runtime.errors import QkovError


def graph_of_rows(
    model: Model,
    factors: Factors,
    given: GivenRows,
    columns: object,
    settings: Mapping[str, object],
) -> Found:
    """`settings` are keys of params.yaml's `graph`."""
    params = parse({"rows": MOST_ROWS, **settings}, GraphParams, Path("graph"))
    measured = runnable(model, given, columns)
    performance = measured.performance
    if not performance.is_solved:
        raise QkovError(
            f"rows: the model cannot do this task, so it has no graph. It gets "
            f"{performance.accuracy:.0%} of the rows right, with a gap of {performance.gap:+.2f}, "
            f"and needs {LEAST_ACCURACY:.0%} and a gap above 0. `patch` still shows what moves it."
        )
    return find_graph(measured.sampled(TRIED_ROWS), factors, measured.rows, params)


def score_on_rows(model: Model, given: GivenRows, columns: object, edges: list[int]) -> Score:
    """`edges` are places in the model's wiring."""
    rows = runnable(model, given, columns).rows
    wiring = Wiring(model.arch)
    (score,) = scores(wiring, [wiring.graph(edges)], batches_of(model, rows))
    return score
