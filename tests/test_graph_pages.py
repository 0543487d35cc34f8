"""What the report and the explorer say of a task's graph."""

import json
import shutil

import pandas as pd
import pytest
from playwright.sync_api import expect

from qkov.analyses.graph.schema import CURVE, EDGES, LEFT_OUT, NEURONS, NODES, SUMMARY, TOKENS
from qkov.report.report import report_figures, write_report
from qkov.store.parquet import read_origin, write_tables
from qkov.store.run import Run
from tests.graph_tables import ioi_graph
from tests.projects import figures_unpainted, table


def write_ioi(folder):
    """The graph by hand, for a task of the project, with neurons and a quoted row."""
    tokens, nodes, edges, summary = ioi_graph()
    quoted = ["table_source", "table_output", "table_rank"]
    nodes.loc[nodes["node"] == "L8H6", quoted] = [" John", " John", -2]
    nodes.loc[nodes["node"] == "L10H7", quoted] = [" Mary", " Mary", -1]
    nodes.loc[nodes["node"] == "L5H5", "position_name"] = "the slot a|*b*"
    neurons = pd.DataFrame(
        {"layer": 0, "neuron": [7, 8, 9], "total": [0.1, 0.3, 0.001], "exact": [True, False, True]}
        | {
            "effect": 0.05,
            "direct": 0.05,
            "position": 14,
            "position_name": "the last token",
            "answer_rank": -3,
            "on_text": 2.0,
            "on_contrast": 0.5,
            "raises": [[]] * 3,
            "lowers": [[]] * 3,
        }
    )
    curve = pd.DataFrame({"edges": [1, 32], "kept": [0.0, 0.87], "miss": [1.0, 0.24]})
    tables = {TOKENS: tokens, NODES: nodes, EDGES: edges, SUMMARY: summary}
    tables |= {NEURONS: neurons, CURVE: curve}
    tables[LEFT_OUT] = pd.DataFrame({"node": ["L11H2"], "effect": [-0.25]})
    task = table(folder, "patching/summary")["task"][0]
    rows = [declared.rows(frame.assign(task=task)) for declared, frame in tables.items()]
    write_tables(rows, read_origin(folder / "data/graph/summary.parquet"), folder / "data")
    return task


@pytest.mark.slow
@figures_unpainted()
def test_the_report_gives_each_group_s_part_and_only_clear_neurons(scratch):
    task = write_ioi(scratch)
    write_report(Run(scratch / "data"), scratch / "reports")
    report = (scratch / "reports/report.md").read_text("utf-8")
    for sentence in (
        "runs most through L5H5, L9H9, L8H6 and L3H0, while L10H7 and L11H10 oppose it.",
        "and misses each row by 0.24 of it.",
        "keeps 87%** of the gap, with a miss of 0.24, on 48 rows that the search never saw.",
        "| L7H9, L8H6, L8H10 | On the last token, reads the changed token (70\N{EN DASH}85%), "
        "and feeds the queries of L9H9, L10H0 and L9H6 (and 2 more). | L8H6 reads `␣John` and",
        "the logits. **Opposes the answer.** | L10H7 reads `␣Mary` and lowers `␣Mary` (rank 1) |",
        "On the slot a&#124;&#42;b&#42;,",
        "| MLP0N7 | +0.10 | +0.05 | the last token | 2.00 | 0.50 |  |  |",
        "It leaves out L11H2 (-0.25),",
    ):
        assert sentence in report
    assert "| MLP0 |" not in report
    assert not any(noise in report for noise in ("MLP0N8", "MLP0N9", "L4H4"))
    metrics = json.loads((scratch / "reports/metrics/summary.json").read_text())
    assert metrics["graph"] == {task: {"edges": 32, "kept": 0.87, "miss": 0.24}}


def test_outputs_with_no_graphs_still_give_their_figures(tiny, tmp_path):
    data = shutil.copytree(tiny(2) / "data", tmp_path / "d", ignore=shutil.ignore_patterns("graph"))
    figures = report_figures(Run(data))
    assert {"roles", "task_repetition"} <= set(figures)
    assert not any(name.startswith("graph") for name in figures)


def test_the_figure_leads_to_a_head_whose_page_leads_back(tiny, visit):
    nodes = table(tiny(2), "graph/nodes").query("task == 'repetition'").set_index("node")
    head = nodes["in_graph_effect"].idxmax()
    page = visit(tiny(2), task="repetition")
    assert page.locator("#nodes td:first-child").all_inner_texts() == nodes.index.tolist()
    summary = table(tiny(2), "graph/summary").set_index("task").loc["repetition"]
    assert f"{summary['edges']} edges keeps {summary['kept']:.0%}" in page.inner_text("#sentence")
    assert page.locator("#curve polyline").count() == 2
    page.locator(f"#figure a[href^='#head={head}&']").click()
    expect(page.locator("h1")).to_have_text(head)
    row = page.locator("#tasks tr", has_text="repetition")
    assert row.locator("td").last.inner_text() == nodes["sentence"][head]
    row.get_by_role("link", name="repetition").click()
    expect(page.locator("#nodes [data-landing]")).to_have_text(head)
    expect(page.locator("#nodes [data-landing]")).to_be_in_viewport()


def test_a_search_finds_a_task(tiny, visit):
    page = visit(tiny(2))
    page.fill("#go input", "Greater than")
    page.press("#go input", "Enter")
    expect(page.locator("h1")).to_have_text("greater-than")
