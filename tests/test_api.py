"""The notebook API, against the dense circuits and the stages."""

import json
import shutil
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
import torch

from qkov.api import Circuits, QkovError
from tests.made_models import ROOT, legacy_state, write_legacy
from tests.projects import call, run_stages, table
from tests.test_patching import write_task
from tests.test_tables import dense


@pytest.fixture(scope="module")
def circuits(small):
    return Circuits(small)


@pytest.mark.parametrize("side", ["qk", "ov"])
def test_a_circuit_is_the_dense_table(circuits, side):
    circuit, matrix = getattr(circuits, side)((1, 2)), dense(1, 2)[side]
    np.testing.assert_allclose(circuit.block([3, 9], [4, 5, 6]), matrix[[3, 9], 4:7], atol=1e-4)
    lowest = circuit.top([3, 9], k=4, negative=True)["score"]
    np.testing.assert_allclose(
        lowest, matrix[[3, 9]].topk(4, largest=False).values.ravel(), atol=1e-4
    )
    sizes = torch.linalg.eigvals(matrix).abs().topk(8).values
    np.testing.assert_allclose(abs(circuit.eigenvalues()), sizes, rtol=1e-3)
    U, S, V_T = torch.linalg.svd(matrix)
    left, values, right = circuit.singular_vectors(2)
    np.testing.assert_allclose((left * values) @ right.T, (U[:, :2] * S[:2]) @ V_T[:2], atol=1e-3)
    first = circuit.svd(k=1, tokens=1).iloc[0]
    assert first["singular_value"] == pytest.approx(float(S[0]), rel=1e-4)
    labels = list(circuit.block(range(600), 0).index)
    assert [labels[left[:, 0].argmax()]] == first["sources"]
    assert [labels[right[:, 0].argmin()]] == first["opposite_tokens"]


def test_it_takes_what_people_pass(circuits):
    plain = circuits.by_source(" the", "L1H2")
    for token, head in (
        ("␣the", (1, 2)),
        ([" the"], [(1, 2)]),
        (plain["source_id"][:1], np.array([1, 2])),
    ):
        pd.testing.assert_frame_equal(circuits.by_source(token, head), plain)
    assert len(circuits.by_output([" the", "↵"], k=3)) == 6
    with pytest.warns(UserWarning, match='"t" is read with no space'):
        assert circuits.score_pairs([("t", " the")])["source"][0] == "t"
    for ask, message in (
        (lambda: circuits.ov("all"), "one head"),
        (lambda: circuits.qk((9, 9)), "no head L9H9"),
        (lambda: circuits.by_source(1.5), "is no token"),
        (lambda: circuits.ov("L0H0").top([]), "is empty"),
        (lambda: circuits.ov("L0H0").svd(9), "the circuit's rank"),
        (lambda: circuits.patch([("a", "b")]), "four texts"),
        (lambda: circuits.patch([(" of", " of", " the", " and")]), "no gap"),
        (lambda: circuits.patch([], sites=["mlp"]), "must be some of"),
    ):
        with pytest.raises(QkovError, match=message):
            ask()


def test_attention_and_patching_are_the_stages(scratch):
    rows = [("one of the", "one in the", " the", " and")]
    write_task(scratch / "rows.csv", rows)
    every_site = {"patching.path": "rows.csv", "patching.negligible": 0}
    circuits = Circuits(run_stages(scratch, ["patching"], every_site))
    pd.testing.assert_frame_equal(circuits.patch(rows), table(scratch, "patching/heads"))
    text = table(scratch, "prompts/summary").set_index("prompt")["text"]["ralph"]
    stored = table(scratch, "prompts/attribution").query("prompt == 'ralph'")["attention"].dropna()
    np.testing.assert_allclose(circuits.attention(text)[:, :, -1].ravel(), stored, atol=1e-6)


def test_the_model_stays_loaded_between_calls(scratch):
    circuits = Circuits(scratch)
    first = circuits.attention("one of the")
    shutil.rmtree(scratch / "data/factor")
    np.testing.assert_array_equal(circuits.attention("one of the"), first)
    assert len(circuits.patch([("one of the", "one in the", " the", " and")], "output")) == 6


@pytest.mark.slow
def test_figures_can_be_saved_as_vectors(circuits, small, tmp_path):
    figures = circuits.figures()
    in_report = {name for name in figures if not name.startswith("task_")}
    without_finding = {"positions", "induction"}  # for which the report has one line
    assert in_report - without_finding == {file.stem for file in small.glob("reports/figures/*")}
    for kind, start in (("pdf", b"%PDF"), ("svg", b"<?xml")):
        figures["roles"].savefig(tmp_path / f"roles.{kind}")
        assert (tmp_path / f"roles.{kind}").read_bytes().startswith(start)
    assert figures["roles"]._repr_png_().startswith(b"\x89PNG")


@pytest.mark.slow
def test_a_model_opens_without_torch_the_second_time_and_anew_once_changed(circuits, tmp_path):
    folder = write_legacy(tmp_path / "m")
    assert Circuits.from_model(folder).by_source(5).equals(circuits.by_source(5))
    script = "import sys; from qkov.api import Circuits as C; C.from_model('m').ov('L0H0').svd()"
    script += "; print('torch' in sys.modules)"
    assert call(tmp_path, sys.executable, "-c", script, PYTHONPATH=str(ROOT)).stdout == "False\n"
    write_legacy(folder, legacy_state(seed=1))
    assert not Circuits.from_model(folder).by_source(5).equals(circuits.by_source(5))


def test_relation_scores_are_those_of_the_dense_block(circuits):
    sources, outs = [3, 9, 20, 70, 71], [4, 10, 21, 90, 91]
    for row in circuits.relation(zip(sources, outs, strict=True)).itertuples():
        ov = dense(row.layer, row.head)["ov"]
        forward, backward = (x - x.mean(0) for x in (ov[sources][:, outs], ov[outs][:, sources]))
        right = [
            float((x.argmax(1) == torch.arange(5)).double().mean()) for x in (forward, backward)
        ]
        expected = [*right, float(forward.diag().mean()), 0.2]
        assert [row.accuracy, row.reversed, row.margin, row.chance] == pytest.approx(
            expected, abs=1e-4
        )


@pytest.mark.slow
def test_csv_keeps_a_formula_as_text(small):
    lines = call(small, "qkov", "query", "--output", "=", "-k", "1", "--csv").stdout.splitlines()
    assert len(lines) == 2
    assert ',"\'=",' in lines[1]


@pytest.mark.slow
def test_the_tutorial_runs_and_shows_what_it_says(gpt2, tmp_path, monkeypatch):
    from_model = Circuits.from_model
    monkeypatch.setattr(
        Circuits, "from_model", lambda name: Circuits(gpt2) if name == "gpt2" else from_model(name)
    )
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    names = {}
    for cell in json.loads((ROOT / "docs/tutorial.ipynb").read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert names["block"].idxmax(axis=1).tolist() == names["words"]
    assert names["scores"][names["effects"]["effect"].idxmax()] > 0.9
    assert names["induction"].idxmax() == " stone"
    assert names["explanation"].tokens[5:7] == [" stone", " tree"]
    assert names["explanation"].parts.set_index("component")["effect"][names["marker"]] > 1
    assert names["keys"]["score"].iloc[0] > names["why"].attrs["score"] / 2
    assert names["chances"][0] < names["chances"][1] / 5

    on_last_token = names["heads"].query("position_name == 'the last token'")
    assert on_last_token.nlargest(1, "effect")["node"].item() == "L10H9"
    assert names["patched"].iloc[-1] > 1.5 * names["patched"].iloc[:-1].max()
    assert names["probe"].iloc[:4].min() > names["probe"].iloc[4:].max()
    assert names["steered"].startswith(" she")
