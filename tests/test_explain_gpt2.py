"""GPT-2's changes and explanations, against figures that were computed apart from qkov."""

import re

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from qkov.api import Circuits
from qkov.measures.written import tokens_along
from qkov.models.run.model import Model
from tests.made_models import ROOT

IOI = "When John and Mary went to the shops, John gave the bag to"
RALPH = 'We visited Ralph and his dog.\n"R'


@pytest.fixture(scope="module")
def circuits(gpt2):
    return Circuits(gpt2)


class PlainAblations:
    """A hub model in transformers, with a part's mean on the sample corpus put in by a hook."""

    def __init__(self, name, parts):
        """`parts` gives, from the model, each name's module, side and columns."""
        self.model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.parts = parts(self.model)
        files = sorted((ROOT / "data/corpus").iterdir())
        ids = torch.tensor(self.ids("".join(file.read_text("utf-8") for file in files))[1:])
        pieces = ids.unfold(0, 255, 255)
        windows = torch.cat([torch.full((len(pieces), 1), self.ids("")[0]), pieces], dim=1)
        seen = {name: [] for name in self.parts}
        hooks = [
            self.hook(name, lambda value, name=name: seen[name].append(value[0, 1:].mean(0)))
            for name in self.parts
        ]
        with torch.no_grad():
            for window in windows:
                self.model.base_model(window[None])
        for hook in hooks:
            hook.remove()
        self.means = {name: torch.stack(means).mean(0) for name, means in seen.items()}

    def ids(self, text):
        return [self.tokenizer.bos_token_id, *self.tokenizer.encode(text, verbose=False)]

    def hook(self, name, touch):
        module, side, columns = self.parts[name]

        def on(value):
            touch(value[..., columns])

        if side == "input":
            return module.register_forward_pre_hook(lambda _, args: on(args[0]))
        return module.register_forward_hook(lambda _, __, output: on(output))

    @torch.no_grad()
    def effect(self, name, text):
        """The fall in the likeliest token's log-probability."""
        ids = torch.tensor([self.ids(text)])
        log_p = self.model(ids).logits[0, -1].log_softmax(-1)
        with self.hook(name, lambda value: value[0, 1:].copy_(self.means[name])):
            ablated = self.model(ids).logits[0, -1].log_softmax(-1)
        return float(log_p.max() - ablated[log_p.argmax()])


def gpt2_part(model, name):
    if head := re.fullmatch(r"L(\d+)H(\d+)", name):
        layer, number = map(int, head.groups())
        return model.transformer.h[layer].attn.c_proj, "input", slice(64 * number, 64 * number + 64)
    layer, _, neuron = name.removeprefix("MLP").partition("N")
    mlp = model.transformer.h[int(layer)].mlp
    if neuron:
        return mlp.c_proj, "input", slice(int(neuron), int(neuron) + 1)
    return mlp, "output", slice(None)


@pytest.mark.slow
def test_the_readme_s_example_is_printed_so_and_its_effects_are_those_of_plain_hooks():
    """The hooks' means are from all of the corpus, and qkov's from four fifths of it."""
    readme = (ROOT / "README.md").read_text("utf-8")
    text, shown = re.search(r'\$ qkov explain "(.*?)"\n(.*?)```', readme, re.DOTALL).groups()
    assert shown in repr(Circuits.from_model("gpt2").explain(text))
    effects = dict(re.findall(r"\b((?:MLP|L)[\dNH]+) +[+-][\d.]+ +([+-][\d.]+)", shown))
    assert len(effects) >= 12
    plain = PlainAblations("gpt2", lambda model: {one: gpt2_part(model, one) for one in effects})
    for name, effect in effects.items():
        assert float(effect) == pytest.approx(plain.effect(name, text), rel=0.03, abs=0.01), name


@pytest.mark.slow
def test_a_full_stop_that_pythia_rests_on_is_ablated_when_it_predicts():
    name = "EleutherAI/pythia-70m"
    text = "The train left the station."
    plain = PlainAblations(
        name, lambda model: {"MLP5": (model.gpt_neox.layers[5].mlp, "output", slice(None))}
    )
    circuits = Circuits.from_model(name)
    explanation = circuits.explain(text)
    effect = explanation.parts.set_index("component")["effect"]["MLP5"]
    assert effect == pytest.approx(plain.effect("MLP5", text), rel=0.03)
    assert effect == pytest.approx(7.4, abs=0.05)
    changed = circuits.explain(text, explanation.answer, change={"MLP5": "mean"}, effects=False)
    assert changed.probability < explanation.probability / 1000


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
    assert not any(one.raises or one.lowers for one in tokens_along(model, directions, years))


@pytest.mark.slow
def test_a_neuron_is_shown_on_the_token_at_which_it_acts():
    explanation = Circuits.from_model("gpt2").explain("LeBron James plays the sport of")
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
