"""The graph stage and `Circuits.graph`, on the small trained model and on random ones."""

import shutil
from unittest.mock import patch

import pandas as pd
import pytest
import torch

from qkov.analyses.graph import work
from qkov.api import Circuits, QkovError
from qkov.runtime import device
from tests.pretend_gpu import PretendGpu
from tests.projects import by_head, run_stages, table

WORDS = ["the", "and", "of", "to", "in", "it", "was", "he", "that", "for", "on", "with", "as"]
BRIEF = {"steps": 3, "edges": 24, "miss": 0, "neurons": 2}
COPYING = """
rows: 15
words:
  word: [king, ship, sea, gold, man, house, water, day]
templates:
  - text: "Words: {word1} {word2} {word3} {word4} {word1}"
    contrast: "Words: {word3} {word2} {word1} {word4} {word1}"
    answer: " {word2}"
    versus: " {word4}"
"""


def easy_cells(model):
    """Each answer is the token that the text raises most, so that a random model has a gap."""

    def logits(text):
        return model.logits(model(model.vocabulary.prompt(text, 64, "text")))[-1]

    def cells(text, contrast):
        rise = logits(text) - logits(contrast)
        return text, contrast, int(rise.argmax()), int(rise.argmin())

    return [cells(f"So {word} the", "So a the") for word in WORDS]


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gpt_neox", "gemma2", "olmo2"])
def test_a_neuron_s_exact_total_is_a_plain_hook_in_transformers(made, factored, family):
    model, real = made(family)
    neurons = Circuits(factored(family)).graph(easy_cells(model), **BRIEF).neurons
    neuron = neurons.query("exact").sort_values("total", key=abs).iloc[-1]
    mlp = real.base_model.layers[neuron["layer"]].mlp
    out = mlp.dense_4h_to_h if family == "gpt_neox" else mlp.down_proj

    def lead(row, text, hook):
        ids = model.vocabulary.prompt(text, 64, "text")
        with out.register_forward_pre_hook(lambda _, args: hook(args[0][..., neuron["neuron"]])):
            logits = real(torch.tensor([ids])).logits[0, -1]
        return float(logits[row[2]] - logits[row[3]])

    def leads(row):
        seen = []
        on_text = lead(row, row[0], seen.append)
        on_contrast = lead(row, row[1], seen.append)

        def from_text(activation):
            activation.copy_(seen[0])

        return on_text, on_contrast, lead(row, row[1], from_text)

    on_text, on_contrast, patched = (
        torch.tensor(list(map(leads, easy_cells(model)))).mean(0).tolist()
    )
    expected = (patched - on_contrast) / (on_text - on_contrast)
    assert neuron["total"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["mixtral", "olmo2"])
def test_the_search_keeps_to_one_device(made, factored, monkeypatch, family):
    rows = easy_cells(made(family)[0])
    on_cpu = Circuits(factored(family)).graph(rows, **BRIEF)
    monkeypatch.setattr(device, "choose_device", PretendGpu)
    on_gpu = Circuits(factored(family)).graph(rows, **BRIEF)
    assert on_cpu.summary["held_out"][0] == 4
    pd.testing.assert_frame_equal(on_gpu.curve, on_cpu.curve, atol=1e-3)


def test_the_small_trained_model_s_graph_is_an_induction_circuit(tiny):
    nodes = table(tiny(2), "graph/nodes").query("task == 'repetition'")
    edges = table(tiny(2), "graph/edges").query("task == 'repetition' and in_graph")
    roles = by_head(tiny(2), "induction/heads")
    into_keys = edges[(edges["input"] == "K") & (edges["sender"] != "embedding")]
    strongest = into_keys.sort_values("effect").iloc[-1]
    assert strongest["sender"] == roles["previous_token"].idxmax()
    assert roles["induction"][strongest["receiver"]] > 0.5
    assert nodes.set_index("node")["position_name"][strongest["receiver"]] == "the last token"


def test_editing_one_task_does_not_search_the_others_again(tiny, tmp_path):
    folder = shutil.copytree(tiny(2), tmp_path / "copy")
    shutil.rmtree(folder / "data/tasks")
    (folder / "data/tasks").mkdir()
    for name in ("one", "two"):
        (folder / f"data/tasks/{name}.yaml").write_text(COPYING)

    def searched(changes=None):
        with patch.object(work, "find_graph", wraps=work.find_graph) as search:
            run_stages(folder, ["graph"], changes)
        return [call.args[0].name for call in search.call_args_list]

    assert searched({"graph.steps": 2}) == ["one", "two"]
    before = table(folder, "graph/edges").query("task == 'one'")
    (folder / "data/tasks/two.yaml").write_text(COPYING.replace("15", "14"))
    assert searched() == ["two"]
    pd.testing.assert_frame_equal(table(folder, "graph/edges").query("task == 'one'"), before)
    assert searched({"graph.steps": 3}) == ["one", "two"]


def test_python_gives_the_stage_s_graph_and_scores_it_on_other_rows(tiny):
    task = tiny(2) / "data/tasks/repetition.csv"
    graph = Circuits(tiny(2)).graph(task)
    stored = table(tiny(2), "graph/edges").query("task == 'repetition'")
    assert graph.edges["sender"].tolist() == stored["sender"].tolist()
    assert graph.score(task).tolist() == pytest.approx(
        graph.summary.loc[0, ["kept", "miss"]].tolist()
    )
    assert graph.score(task, edges=0).tolist() == pytest.approx([0, 1], abs=1e-5)
    assert graph.score(task, edges=10**6).tolist() == pytest.approx([1, 0], abs=1e-4)
    assert "logits" in [text.get_text() for text in graph.figure().axes[0].texts]
    with pytest.raises(QkovError, match="edges is -1"):
        graph.score(task, edges=-1)
    with pytest.raises(QkovError, match="stepz"):
        Circuits(tiny(2)).graph(task, stepz=3)
