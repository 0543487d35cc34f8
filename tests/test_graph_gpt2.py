"""What GPT-2's graphs leave out. published/gpt2_graphs.py holds them to the papers."""

import pytest

from qkov.api import Circuits, QkovError
from qkov.circuits.components import Neuron
from qkov.engine.readout import written_tokens
from qkov.models.run.model import Model
from tests.made_models import ROOT

ENTROPY_NEURONS = [584, 2123, 1611, 2870, 2910, 2378]  # of MLP 11 (Stolfo et al., 2406.16254)


def test_a_head_with_a_large_effect_is_in_the_graph_or_is_named(gpt2, tmp_path):
    task = tmp_path / "ioi.yaml"
    task.write_text((ROOT / "data/tasks/ioi.yaml").read_text().replace("rows: 144", "rows: 4"))
    graph = Circuits(gpt2).graph(task, edges=4, neurons=0)
    left_out = graph.left_out.set_index("node")["effect"]
    assert left_out["L10H7"] < -0.1
    assert set(left_out.index).isdisjoint(graph.nodes["node"])
    assert "by gradients alone" in repr(graph)
    assert "No small graph was found" in repr(graph)
    with pytest.raises(QkovError, match="too far off"):
        graph.figure()


def test_entropy_neurons_are_not_shown_raising_tokens(gpt2):
    neurons = [Neuron(11, neuron) for neuron in (*ENTROPY_NEURONS, 2980)]
    *entropy, pronouns = written_tokens(Model.load(gpt2 / "data/factor"), neurons, [0]).values()
    assert entropy == [([], [], None)] * 6
    assert pronouns.raises == []
    assert " she" in pronouns.lowers
