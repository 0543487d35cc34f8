"""What a comparison and a sweep say of tasks' graphs, from small tables written by hand."""

import re
import shutil

import pandas as pd
import pytest

from qkov.analyses.graph.schema import CURVE, EDGES, NEURONS, NODES, SUMMARY
from qkov.commands.comparing import comparison
from qkov.commands.comparing.document import as_markdown, print_comparison, write_comparison
from qkov.commands.comparing.heads import Kinship
from qkov.commands.comparing.snapshot import Snapshot, files_under
from qkov.commands.sweeping.experiments import Outcome, graph_changes
from qkov.commands.sweeping.results import write_results
from qkov.store.parquet import write_tables

LAST = "the last token"
BEFORE = {
    "kept": 0.8,
    "edges": ["embedding L0H0 V", "L0H0 L1H1 K", "L1H1 MLP1 ", "MLP1 logits "],
    "nodes": [
        ("L0H0", "name1", "name2", 0.2),
        ("L1H1", LAST, "name1", 0.5),
        ("MLP1", LAST, None, 0.3),
    ],
    "neurons": [7, 8],
}
AFTER = {
    "kept": 0.9,
    "edges": ["embedding L0H2 V", "L0H2 L1H1 K", "L1H1 MLP1 ", "MLP1 logits ", "L1H1 logits "],
    "nodes": [
        ("L0H2", "name1", "name2", -0.1),
        ("L1H1", LAST, "a|*b*", 0.6),
        ("MLP1", LAST, None, 0.4),
    ],
    "neurons": [8, 9],
}


def graph_rows(task, kept, edges, nodes, neurons):
    def rows(table, columns, values):
        blank = dict.fromkeys(table.columns) | {"task": task}
        return table.rows([blank | dict(zip(columns.split(), row, strict=True)) for row in values])

    yield rows(SUMMARY, "held_out edges kept miss", [(48, len(edges), kept, 1 - kept)])
    ranked = [(*edge.split(" "), True) for edge in edges] + [("L0H3", "logits", "", False)]
    yield rows(EDGES, "sender receiver input in_graph", ranked)
    yield rows(CURVE, "edges kept miss", [(n, kept ** (4 / n), 1 / n) for n in (1, 2, 4, 8, 16)])
    parts = [(*node, node[-1] > 0) for node in nodes]
    yield rows(NODES, "node position_name source_name in_graph_effect helps", parts)
    yield rows(NEURONS, "layer neuron", [(1, neuron) for neuron in neurons])


@pytest.fixture
def run_with(factored, tmp_path):
    """A run of one small model, with these tasks' graphs. With None, it has no data/graph."""

    def run(name, graphs):
        data = tmp_path / name / "data"
        shutil.copytree(factored("gpt2") / "data/factor", data / "factor")
        if graphs is not None:
            parts = [table.rows() for table in (SUMMARY, EDGES, CURVE, NODES, NEURONS)]
            for task, graph in graphs.items():
                parts += graph_rows(task, **graph)
            write_tables(parts, {}, data)
        return Snapshot(name, {}, {}, files_under(data))

    return run


def compared(a, b):
    return as_markdown(comparison.compare_runs(a, b), top=10)


def test_a_changed_graph(run_with, tmp_path, capsys, monkeypatch):
    a = run_with("a", {"ioi": BEFORE, "steady": BEFORE, "old": BEFORE})
    b = run_with("b", {"ioi": AFTER, "steady": BEFORE, "new": AFTER})
    found = comparison.compare_runs(a, b)
    write_comparison(found, tmp_path / "out.md", top=10)
    text = (tmp_path / "out.md").read_text("utf-8")
    for expected in (
        "| `ioi` | 4 → 5 | 0.80 → 0.90 | 0.20 → 0.10 | 29% |",  # 2 edges of 7
        "| `old` | 4 → none |",
        "Only B has a graph for `new`",
        "Only A has a graph for `old`",
        "The same in both runs: `steady`.",
        "Gained: L0H2. Lost: L0H0. 1 node changed part.",
        "| L0H2 | not in the graph | opposes (-0.10), on `name1`, reads `name2` |",
        "gained MLP1N9, and lost MLP1N7.",
    ):
        assert expected in text
    assert text.index("| L1H1 |") < text.index("| L0H0 |") < text.index("| L0H2 |")
    assert "| MLP1 |" not in text
    assert "Other outputs" not in text
    assert [path.name for path in (tmp_path / "out_figures").iterdir()] == ["graph_1.png"]

    monkeypatch.setenv("COLUMNS", "200")
    print_comparison(found, top=10)
    assert "helps (+0.60), on the last token, reads a|*b*" in capsys.readouterr().out


def test_unrelated_models_compare_only_in_size_and_scores(run_with, monkeypatch):
    monkeypatch.setattr(comparison, "kinship", lambda a, b: Kinship(False, False, "they differ"))
    text = compared(run_with("a", {"ioi": BEFORE}), run_with("b", {"ioi": AFTER}))
    assert "| `ioi` | 4 → 5 | 0.80 → 0.90 | 0.20 → 0.10 | n/a |" in text
    assert "Single nodes and edges are not compared" in text
    assert "L0H2" not in text
    assert "MLP1N9" not in text


def test_runs_without_graphs(run_with):
    early = run_with("early", None)
    text = compared(early, run_with("b", {"ioi": AFTER}))
    assert text.count("`data/graph`") == 1
    assert "## Graphs" not in text
    alone = compared(early, early)
    assert alone.lower().count("graph") == 1
    assert re.search(r"Not compared, because `early` has none .*`data/graph`", alone)
    no_tasks = run_with("none", {})
    assert "Neither run has a graph" in compared(no_tasks, no_tasks)


def test_a_sweep_follows_a_graph_from_value_to_value(run_with, tmp_path):
    heads = pd.DataFrame({"layer": [0], "head": [0]})
    outcomes = [Outcome("0", problem="It failed.")]
    previous = None
    for value, graphs in enumerate([{}, {"a/b": BEFORE}, {"a/b": AFTER}, {"a/b": AFTER}], start=1):
        run = run_with(str(value), graphs)
        outcomes.append(Outcome(str(value), "name", heads, graphs=graph_changes(previous, run)))
        previous = run
    write_results(tmp_path / "out", "graph.steps", [run.value for run in outcomes], outcomes)
    text = (tmp_path / "out/report.md").read_text("utf-8")
    table = [
        "| `1` | no graph | | | | | | |",
        "| `2` | 4 | 3 | 0.80 | 0.20 | | | |",
        "| `3` | 5 | 3 | 0.90 | 0.10 | 29% | L0H2 | L0H0 |",
        "| `4` | 5 | 3 | 0.90 | 0.10 | 100% | none | none |",
    ]
    assert "\n".join(table) in text
    (figure,) = (tmp_path / "out/figures").iterdir()
    assert f"(figures/{figure.name})" in text
