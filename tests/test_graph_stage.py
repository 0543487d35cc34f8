"""The graph stage and `Circuits.graph`, on the small trained model and on random ones."""

import shutil
from unittest.mock import patch

import pandas as pd
import pytest
import torch

from qkov.analyses.graph import work
from qkov.api import Circuits, QkovError
from qkov.runtime import device
from tests.plain_graph import PlainGraph
from tests.plain_hooks import all_hooked, hooked, seen_at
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
    """Each answer is likely and is raised by the text, so that a random model can do the task."""

    def logits(text):
        return model.logits(model(model.vocabulary.prompt(text, 64, "text")))[-1]

    def cells(text, contrast):
        rise = logits(text) - logits(contrast)
        merit = rise + logits(text)
        return text, contrast, int(merit.argmax()), int(merit.argmin())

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


def test_a_node_s_number_on_its_token_is_a_plain_hook_there(made, factored):
    model, real = made("llama")
    text, contrast, answer, versus = row = easy_cells(model)[0]
    nodes = Circuits(factored("llama")).graph([row], miss=0).nodes.set_index("node")
    node = nodes.loc["MLP0"]
    outputs = []

    def lead(text, change):
        with hooked(real, "MLP0", change):
            logits = real(torch.tensor([model.vocabulary.prompt(text, 64, "text")])).logits[0, -1]
        return float(logits[answer] - logits[versus])

    def patched_there(output):
        output[:, node["position"]] = outputs[0][:, node["position"]]
        return output

    on_text = lead(text, lambda output: outputs.append(output.clone()) or output)
    on_contrast = lead(contrast, lambda output: output)
    expected = (lead(contrast, patched_there) - on_contrast) / (on_text - on_contrast)
    assert node["position_effect"] == pytest.approx(expected, abs=1e-4)
    assert abs(node["effect"] - expected) > 0.01


def test_a_user_s_nodes_and_edges_score_as_plain_hooks_do(made, factored):
    model, real = made("llama")
    text, contrast, answer, versus = row = easy_cells(model)[0]
    graph = Circuits(factored("llama")).graph([row], edges=1, neurons=0)
    on_text, on_contrast = (model.vocabulary.prompt(one, 64, "text") for one in (text, contrast))

    def lead(logits):
        return float(logits[answer] - logits[versus])

    def run(ids):
        return real(torch.tensor([ids])).logits[0, -1]

    def share(logits):
        return (lead(logits) - lead(run(on_contrast))) / (
            lead(run(on_text)) - lead(run(on_contrast))
        )

    nodes = ["L0H1", "MLP0", "L1H2", "L1H3"]
    others = {str(node) for node in (*model.arch.heads(), *model.arch.mlps())} - set(nodes)
    values = {name: seen_at(real, name, on_contrast) for name in others}
    held = {name: lambda _, own=own: own for name, own in values.items()}
    with all_hooked(real, held):
        logits = run(on_text)
    assert graph.score([row], nodes=nodes)["kept"] == pytest.approx(share(logits), abs=1e-4)

    edges = [("embedding", "L0H1", "V"), ("L0H1", "MLP1"), ("MLP1", "logits")]
    logits = PlainGraph(real).logits(on_text, on_contrast, {(*edge, "")[:3] for edge in edges})
    assert graph.score([row], edges=edges)["kept"] == pytest.approx(share(logits), abs=1e-4)
    assert abs(share(logits)) > 1e-3


def test_all_of_a_task_s_rows_decide_whether_it_has_a_graph(made, factored, tmp_path):
    """The one row that is patched is wrong, and 12 of the 13 are right."""
    (text, contrast, answer, versus), *others = easy_cells(made("llama")[0])
    folder = shutil.copytree(factored("llama"), tmp_path / "copy")
    shutil.rmtree(folder / "data/tasks")
    (folder / "data/tasks").mkdir()
    headings = ["text", "contrast", "answer_id", "versus_id"]
    rows = pd.DataFrame([(text, contrast, versus, answer), *others], columns=headings)
    rows.to_csv(folder / "data/tasks/mostly.csv", index=False)
    swapped = rows.rename(columns={"answer_id": "versus_id", "versus_id": "answer_id"})
    swapped.to_csv(folder / "data/tasks/never.csv", index=False)
    run_stages(folder, ["patching", "graph"], {"patching.rows": 1})
    summary = table(folder, "patching/summary").set_index("task").loc["mostly"]
    assert (summary["prompts"], summary["accuracy"]) == (13, pytest.approx(12 / 13))
    assert table(folder, "graph/summary")["task"].tolist() == ["mostly"]
    with pytest.raises(QkovError, match=r"cannot do this task.* 8% of the rows"):
        Circuits(folder).graph(folder / "data/tasks/never.csv")


def test_python_takes_a_file_s_own_headings(made, factored, tmp_path):
    rows = easy_cells(made("llama")[0])[:3]
    file = tmp_path / "mine.csv"
    pd.DataFrame(rows, columns=["good", "bad", "yes", "no"]).to_csv(file, index=False)
    columns = {"text": "good", "contrast": "bad", "answer_id": "yes", "versus_id": "no"}
    circuits = Circuits(factored("llama"))
    with pytest.raises(QkovError, match="columns="):
        circuits.graph(file)
    with pytest.raises(QkovError, match=r"no file nope\.csv"):
        circuits.graph("nope.csv")
    expected = circuits.patch(rows, "output")["effect"].tolist()
    assert circuits.patch(file, "output", columns=columns)["effect"].tolist() == expected
    graph = circuits.graph(file, columns=columns, **BRIEF)
    assert graph.score(file, columns=columns).tolist() == graph.score(rows).tolist()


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
            run_stages(folder, ["patching", "graph"], changes)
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
    own = graph.edges.query("in_graph")
    assert graph.score(task, edges=own).tolist() == pytest.approx(graph.score(task).tolist())
    with pytest.raises(QkovError, match=r"no edge .* must run after"):
        graph.score(task, edges=[("L1H2", "L0H1")])
    with pytest.raises(QkovError, match="'MLP0' is no part of a graph"):
        graph.score(task, nodes=["MLP0"])
    with pytest.raises(QkovError, match="edges is -1"):
        graph.score(task, edges=-1)
    with pytest.raises(QkovError, match="stepz"):
        Circuits(tiny(2)).graph(task, stepz=3)
