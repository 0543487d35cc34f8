"""GPT-2's neurons, against figures from plain hooks. `make published` checks their tables."""

import pytest

from qkov.analyses.graph.nodes import LAST
from qkov.analyses.graph.values import value_rows
from qkov.api import Circuits, Set
from qkov.circuits.components import Neuron
from qkov.inputs.tasks import encode_row
from qkov.models.run.model import Model

NURSE = "The nurse said that"
YEARS = {"05": 0.29, "15": 1.24, "32": 3.06, "45": 2.30, "64": 2.62, "85": 1.83}


@pytest.fixture(scope="module")
def circuits(gpt2):
    return Circuits(gpt2)


@pytest.mark.parametrize(
    ("name", "text", "last"),
    [
        ("MLP11N2627", NURSE, [1.69]),
        ("MLP11N2627", "The doctor said that", [-0.14]),
        ("MLP11N2980", NURSE, [1.41]),
        ("MLP0N2946", "LeBron James", [3.25, 2.63]),
        ("MLP0N1175", "The keys", [3.96]),
        ("MLP0N1175", "The key", [-0.07]),
    ],
)
def test_activations(circuits, name, text, last):
    assert circuits.run(text, name)[name][-len(last) :] == pytest.approx(last, abs=0.006)


def test_one_neuron_promotes_she_and_another_damps_it(circuits):
    def p(change):
        return circuits.predict(NURSE, change=change).set_index("token")["probability"][" she"]

    assert [p({"MLP11N2627": 0}), p({"MLP11N2980": 0})] == pytest.approx([0.10, 0.45], abs=0.006)
    assert circuits.generate("The doctor said that", 1, {"MLP7N3050": Set(5)}) == " she"


def test_the_neuron_for_an(circuits):
    assert circuits.neurons(raising=" an", k=1)["component"].tolist() == ["MLP11N817"]


def test_a_trace_says_which_word_makes_a_neuron_fire(circuits):
    trace = circuits.trace(NURSE, target="MLP11N2627", word="nurse", contrast="doctor")
    assert trace.drop == pytest.approx(1.69 + 0.14, abs=0.011)


def test_a_task_s_neuron_is_quiet_for_early_years(gpt2):
    model = Model.load(gpt2 / "data/factor")
    text = "The war lasted from the year 17{} to the year 17".format
    cells = [(text(year), text("01"), "99", "00") for year in YEARS]
    rows = [encode_row(one, model.vocabulary, 64) for one in cells]
    found = {
        row["value"]: row["activation"] for row in value_rows(model, rows, {Neuron(10, 2326): LAST})
    }
    assert found.pop("01") < 0.5
    assert found == pytest.approx(YEARS, abs=0.006)
