"""GPT-2's changes and explanations, against figures that were computed apart from qkov."""

import math
import re
from functools import cache

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from qkov.api import Circuits, loaded
from qkov.engine.readout import tokens_along
from qkov.models.run.model import Model

IOI = "When John and Mary went to the shops, John gave the bag to"
RALPH = 'We visited Ralph and his dog.\n"R'


@pytest.fixture(scope="module")
def circuits(gpt2, tmp_path_factory):
    """With none of the results that other tests add, so that its means are the sample corpus's."""
    project = tmp_path_factory.mktemp("gpt2-alone")
    (project / "data").mkdir()
    for folder in ("data/model", "data/factor", "data/neurons"):
        (project / folder).symlink_to(gpt2 / folder)
    return Circuits(project)


def plain_effect(name, text, module, is_input, columns, mean):
    """The fall in the likeliest token's log-probability and log-odds, by a hook on transformers."""
    ids, log_p = plain_run(name, text)

    def ablate(_, args, output=None):
        (args[0] if is_input else output)[0, 1:, columns] = mean

    with (module.register_forward_pre_hook if is_input else module.register_forward_hook)(ablate):
        ablated = hub_model(name)(ids).logits[0, -1].log_softmax(-1)[log_p.argmax()]
    return float(log_p.max() - ablated), float(log_p.max().exp().logit() - ablated.exp().logit())


@cache
def plain_run(name, text):
    """The text's ids, and the next token's log-probabilities."""
    tokenizer = AutoTokenizer.from_pretrained(name)
    ids = torch.tensor([[tokenizer.bos_token_id, *tokenizer.encode(text)]])
    return ids, hub_model(name)(ids).logits[0, -1].log_softmax(-1)


@cache
def hub_model(name):
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return model.eval().requires_grad_(False)


def gpt2_part(name, means):
    """Where it is, and its mean there. test_changes.py checks the stored means themselves."""
    layer, number = re.fullmatch(r"(?:L|MLP)(\d+)[HN]?(\d*)", name).groups()
    block = hub_model("gpt2").transformer.h[int(layer)]
    if name.startswith("L"):
        columns = slice(64 * int(number), 64 * int(number) + 64)
        value_bias = block.attn.c_attn(block.ln_1.bias)[-768:][columns]
        return block.attn.c_proj, True, columns, means.at("output", layer)[int(number)] + value_bias
    if number:
        return block.mlp.c_proj, True, int(number), means.at("neurons", layer)[0, int(number)]
    return block.mlp, False, slice(None), means.at("mlp", layer)


def test_the_effects_that_are_printed_are_those_of_plain_hooks(circuits, monkeypatch):
    monkeypatch.setattr(loaded, "SAMPLE", loaded.SAMPLE.model_copy(update={"run_tokens": 512}))
    text = "The nurse said that"
    shown = repr(circuits.explain(text, trace=False))
    effects = dict(re.findall(r"\b((?:MLP|L)[\dNH]+) +[+-][\d.]+ +([+-][\d.]+)", shown))
    assert len(effects) >= 12
    for name, effect in effects.items():
        expected, _ = plain_effect("gpt2", text, *gpt2_part(name, circuits._runner._loaded().means))
        assert float(effect) == pytest.approx(expected, abs=0.0051), name


@pytest.mark.slow
def test_a_full_stop_that_pythia_rests_on_is_ablated_when_it_predicts(monkeypatch):
    monkeypatch.setattr(loaded, "chosen_layers", lambda *_: [])  # no neuron is asked about
    name = "EleutherAI/pythia-70m"
    text = "The train left the station."
    circuits = Circuits.from_model(name)
    explanation = circuits.explain(text, trace=False)
    mean = circuits._runner._loaded().means.at("mlp", 5)
    mlp = hub_model(name).gpt_neox.layers[5].mlp
    in_log_p, in_log_odds = plain_effect(name, text, mlp, False, slice(None), mean)
    effect = explanation.parts.set_index("component")["effect"]["MLP5"]
    assert effect == pytest.approx(in_log_p, abs=0.01)
    assert in_log_odds == pytest.approx(7.4, abs=0.1)
    changed = circuits.explain(text, explanation.answer, change={"MLP5": "mean"}, effects=False)
    assert math.log(explanation.probability / changed.probability) == pytest.approx(
        effect, abs=0.01
    )


def test_a_list_of_raised_tokens_is_the_same_whatever_is_asked(circuits, gpt2):
    def written(answer):
        parts = circuits.explain("The nurse said that", answer, effects=False).parts
        return parts.set_index("component").loc["L10H9"]

    she, he = written(" she"), written(" herself")
    assert she["raises"].tolist() == he["raises"].tolist()
    for token, part in ((" she", she), (" herself", he)):
        assert part["raises"][int(part["answer_rank"]) - 1] == token

    model = Model.load(gpt2 / "data/factor")
    years = [model.vocabulary.one(f"{year:02}", "year") for year in range(100)]
    directions = torch.randn(200, 768, generator=torch.Generator().manual_seed(1))
    assert sum(bool(one.raises) for one in tokens_along(model, directions, years)) <= 4


def test_a_neuron_is_shown_on_the_token_at_which_it_acts(circuits):
    explanation = circuits.explain("LeBron James plays the sport of", trace=False)
    neuron = explanation.parts.set_index("component").loc["MLP0N2946"]
    by_plain_hook = {"Bron": 3.25, " James": 2.63}
    token = explanation.tokens[int(neuron["position"])]
    assert neuron["activation"] == pytest.approx(by_plain_hook[token], abs=0.01)


def test_switching_off_the_pronoun_heads(circuits):
    def p(change):
        rows = circuits.predict("The nurse said that", 20, change)
        return rows.set_index("token")["probability"]

    assert p(None)[" she"] == pytest.approx(0.1897, abs=1e-4)
    changed = p({"L10H9": 0, "L9H7": 0})
    assert changed[[" she", " he"]].tolist() == pytest.approx([0.1163, 0.0715], abs=1e-4)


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
    assert explanation.tokens[int(head["source"])] == " Ralph"
    assert head["raises"][int(head["answer_rank"]) - 1] == "alph"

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
