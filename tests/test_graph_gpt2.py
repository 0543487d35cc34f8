"""GPT-2's graphs, against the papers on IOI (arXiv 2211.00593) and greater-than (2305.00586).

The effects and neurons' parts were computed with plain hooks, apart from qkov.
"""

import pytest

from qkov.api import Circuits, QkovError
from qkov.circuits.components import Neuron
from qkov.engine.readout import written_tokens
from qkov.models.run.model import Model
from tests.made_models import ROOT

SPANS = {"war": 32, "reign": 41, "famine": 57, "project": 23, "voyage": 68, "feud": 75}
SPANS |= {"truce": 14, "siege": 49}
YEARS = [f"{year:02}" for year in range(100)]
SPAN = "The {} lasted from the year 17{} to the year 17"
GREATER_THAN = [
    (SPAN.format(noun, year), SPAN.format(noun, "01"), YEARS[year + 1 :], YEARS[: year + 1])
    for noun, year in SPANS.items()
]
# In "When George and Simon got to the station, Simon gave coffee to"
GEORGE, FIRST_SIMON, GOT, SECOND_SIMON, LAST = 2, 4, 5, 10, 13
IOI_GROUPS = {  # where they stand, what they read, and whether they help
    ("L0H1", "L3H0"): (SECOND_SIMON, FIRST_SIMON, True),
    ("L5H5", "L6H9"): (SECOND_SIMON, GOT, True),
    ("L7H9", "L8H6", "L8H10"): (LAST, SECOND_SIMON, True),
    ("L9H9", "L9H6", "L10H0"): (LAST, GEORGE, True),
    ("L10H7", "L11H10"): (LAST, GEORGE, False),
}
ENTROPY_NEURONS = [584, 2123, 1611, 2870, 2910, 2378]  # of MLP 11 (Stolfo et al., 2406.16254)


def test_half_the_search_finds_the_five_groups_of_the_ioi_paper(gpt2, tmp_path):
    task = tmp_path / "ioi.yaml"
    task.write_text((ROOT / "data/tasks/ioi.yaml").read_text().replace("rows: 144", "rows: 72"))
    graph = Circuits(gpt2).graph(task, steps=50, miss=0, edges=72)
    at_64 = graph.curve.set_index("edges").loc[64]
    assert abs(at_64["kept"] - 1) <= 0.2
    assert at_64["miss"] <= 0.3
    nodes = graph.nodes.set_index("node")
    for heads, part in IOI_GROUPS.items():
        found = nodes.loc[list(heads), ["position", "source"]]
        opposes = nodes.loc[list(heads), "helps"].eq(False)
        assert set(map(tuple, found.assign(helps=~opposes).values)) == {part}, heads
    assert "feeds the queries of L9H9" in nodes["sentence"]["L8H6"]
    assert nodes["sentence"]["L10H7"].endswith('" George" lowers " George".')


def test_greater_than_runs_through_the_late_mlps_and_three_neurons(gpt2):
    circuits = Circuits(gpt2)
    leads = circuits.patch(GREATER_THAN, "output", budget=1).attrs
    assert [leads["clean"], leads["contrast"]] == pytest.approx([3.414, -1.476], abs=2e-3)
    graph = circuits.graph(GREATER_THAN, edges=48)
    assert "by gradients alone" in repr(graph)
    expected = {"MLP0": 0.840, "MLP8": 0.325, "MLP9": 0.483, "MLP10": 0.547, "MLP11": 0.194}
    effects = graph.nodes.set_index("node")["effect"]
    assert effects[list(expected)].to_dict() == pytest.approx(expected, abs=2e-3)
    neurons = graph.neurons[graph.neurons["layer"] == 10].set_index("neuron")
    strongest = neurons["direct"].nlargest(3).to_dict()
    assert strongest == pytest.approx({2326: 0.076, 1138: 0.041, 2287: 0.040}, abs=1e-3)
    assert 0 < neurons["answer_rank"][2326] < 500


def test_a_head_with_a_large_effect_is_in_the_graph_or_is_named(gpt2, tmp_path):
    task = tmp_path / "ioi.yaml"
    task.write_text((ROOT / "data/tasks/ioi.yaml").read_text().replace("rows: 144", "rows: 4"))
    graph = Circuits(gpt2).graph(task, edges=4, neurons=0)
    left_out = graph.left_out.set_index("node")["effect"]
    assert left_out["L10H7"] < -0.1
    assert set(left_out.index).isdisjoint(graph.nodes["node"])
    assert "No small graph was found" in repr(graph)
    with pytest.raises(QkovError, match="too far off"):
        graph.figure()


def test_entropy_neurons_are_not_shown_raising_tokens(gpt2):
    neurons = [Neuron(11, neuron) for neuron in (*ENTROPY_NEURONS, 2980)]
    *entropy, pronouns = written_tokens(Model.load(gpt2 / "data/factor"), neurons, [0]).values()
    assert entropy == [([], [], None)] * 6
    assert pronouns.raises == []
    assert " she" in pronouns.lowers
