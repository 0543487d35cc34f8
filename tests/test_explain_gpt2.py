"""GPT-2's changes and explanations, against figures that were computed apart from qkov."""

import pytest

from qkov.api import Circuits
from qkov.models.run.model import Model

IOI = "When John and Mary went to the shops, John gave the bag to"
RALPH = 'We visited Ralph and his dog.\n"R'


@pytest.fixture(scope="module")
def circuits(gpt2):
    return Circuits(gpt2)


def test_switching_off_the_pronoun_heads(circuits):
    def p(change):
        rows = circuits.predict("The nurse said that", 20, change)
        return rows.set_index("token")["probability"]

    assert p(None)[" she"] == pytest.approx(0.1897, abs=1e-4)
    changed = p({"L10H9": 0, "L9H7": 0})
    assert changed[[" she", " he"]].tolist() == pytest.approx([0.1048, 0.0662], abs=1e-4)


def test_an_mlp_pushes_mind_far_more_than_any_head(circuits):
    explanation = circuits.explain("You need to keep this in", effects=False)
    assert explanation.answer == " mind"
    strongest = explanation.parts.sort_values("push").groupby("kind").last()
    assert strongest["component"][["mlp", "head"]].tolist() == ["MLP9", "L4H0"]
    assert strongest["push"][["mlp", "head"]].tolist() == pytest.approx([4.15, 0.33], abs=0.01)


def test_why_the_name_mover_looks_at_mary(circuits):
    why = circuits.why(IOI, "L9H9", source=4, versus=2)
    assert why.attrs == pytest.approx(
        {"score": 2.537, "attention": 0.811, "versus_attention": 0.064}, abs=1e-3
    )
    query, key = (why[why["side"] == side].set_index("part")["score"] for side in ("query", "key"))
    assert query.nlargest(3).to_dict() == pytest.approx(
        {"L7H9": 1.36, "L8H6": 1.35, "L8H10": 0.87}, abs=0.01
    )
    assert key.nlargest(2).to_dict() == pytest.approx({"L5H0": 0.81, "MLP0": 0.60}, abs=0.01)


def test_ralph_s_head_pushes_hard_and_is_hardly_needed(circuits, gpt2):
    explanation = circuits.explain(RALPH, effects=False)
    assert explanation.probability == pytest.approx(0.9831, abs=1e-4)
    head = explanation.parts.set_index("component").loc["L9H9"]
    assert (explanation.tokens[int(head["source"])], head["raises"][0]) == (" Ralph", "alph")

    model = Model.load(gpt2 / "data/factor")
    ids = model.vocabulary.prompt(RALPH, 64, "text")

    def with_cut(layers, heads):
        def cut(layer, pattern):
            if layer in layers:
                pattern[heads, -1, int(head["source"])] = 0

        p = model.logits(model(ids, pattern=cut)[-1]).softmax(-1)
        return float(p[model.vocabulary.one("alph", "answer")])

    assert with_cut([9], 9) == pytest.approx(0.9701, abs=1e-4)
    assert with_cut([9, 10, 11], slice(None)) == pytest.approx(0.1469, abs=1e-4)
