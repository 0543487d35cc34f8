"""`explain` and `why`, against transformers, and the command that prints them."""

import json
import math

import pytest
import torch

from qkov.api import Circuits
from qkov.runtime import device
from tests.made_models import FAMILIES, VOCAB, write_legacy
from tests.plain_hooks import hooked
from tests.pretend_gpu import PretendGpu
from tests.projects import call, table
from tests.test_changes import TEXT
from tests.test_other_models import factor


def whole_parts(explanation):
    return explanation.parts.query("kind != 'neuron'")


@pytest.mark.parametrize("family", FAMILIES)
def test_pushes_sum_to_the_logit_and_each_side_of_why_to_the_score(made, factored, family):
    model, real = made(family)
    circuits = Circuits(factored(family))
    ids = model.vocabulary.prompt(TEXT, 64, "text")
    run = real(torch.tensor([ids]), output_attentions=True)
    logits = run.logits[0, -1, :VOCAB]
    if cap := model.arch.logit_cap:
        logits = cap * (logits.double() / cap).atanh()
    explanation = circuits.explain(TEXT, effects=False)
    assert explanation.answer == model.vocabulary.labels[logits.argmax()]
    assert whole_parts(explanation)["push"].sum() == pytest.approx(
        float(logits.max() - logits.mean()), abs=1e-3
    )
    assert explanation.lens["rank"].iloc[-1] == 1

    why = circuits.why(TEXT, "L1H2", source=-3, versus=-5, dest=-2)
    assert why.groupby("side")["score"].sum().tolist() == pytest.approx(
        [why.attrs["score"]] * 2, abs=1e-4
    )
    attention = run.attentions[1][0, 2, -2]
    assert why.attrs["attention"] == pytest.approx(float(attention[-3]), abs=1e-4)
    if not model.arch.score_cap:
        assert why.attrs["score"] == pytest.approx(
            math.log(attention[-3] / attention[-5]), abs=1e-3
        )


def test_why_counts_a_shortformer_s_positions_among_the_biases(tmp_path):
    circuits = Circuits(factor(tmp_path, write_legacy(tmp_path / "m", shortformer_pos=True)))
    why = circuits.why(TEXT, "L1H2", source=3, versus=1)
    attention = circuits.attention(TEXT)[1, 2, -1]
    expected = math.log(attention[3] / attention[1])
    assert why.groupby("side")["score"].sum().tolist() == pytest.approx([expected] * 2, abs=1e-4)


@pytest.mark.parametrize("how", [0, 2, "mean", "described"])
def test_a_changed_model_s_pushes_sum_to_its_own_lead(tiny, how):
    circuits = Circuits(tiny(2))
    change = {"L1H2": how, "L0H0": how, "embedding": 0.9}
    explanation = circuits.explain(TEXT, " the", " a", change)
    p = circuits.predict(TEXT, circuits._arch.vocab, change).set_index("token")["probability"]
    assert whole_parts(explanation)["push"].sum() == pytest.approx(
        math.log(p[" the"] / p[" a"]), abs=1e-3
    )
    unchanged = circuits.predict(TEXT, circuits._arch.vocab).set_index("token")["probability"]
    shown = explanation.predictions.set_index("token")["unchanged"]
    assert shown.tolist() == pytest.approx(unchanged[shown.index].tolist())
    without = circuits.predict(TEXT, circuits._arch.vocab, change | {"L1H1": "mean"}).set_index(
        "token"
    )
    fall = math.log(
        p[" the"] / p[" a"] * without["probability"][" a"] / without["probability"][" the"]
    )
    assert explanation.parts.set_index("component")["effect"]["L1H1"] == pytest.approx(
        fall, abs=1e-3
    )


def test_a_neuron_s_push_is_what_it_writes_through_the_frozen_norm(made, factored):
    model, real = made("llama")
    explanation = Circuits(factored("llama")).explain(TEXT, 7, 8, effects=False)
    name, push = explanation.parts.query("kind == 'neuron'")[["component", "push"]].iloc[0]
    layer, neuron = map(int, name.removeprefix("MLP").split("N"))
    out = real.model.layers[layer].mlp.down_proj
    seen = []
    with (
        out.register_forward_pre_hook(lambda _, args: seen.append(args[0][0, -1, neuron])),
        real.model.norm.register_forward_pre_hook(lambda _, args: seen.append(args[0][0, -1])),
    ):
        real(torch.tensor([model.vocabulary.prompt(TEXT, 64, "text")]))
    activation, final = seen
    written = (
        activation * out.weight[:, neuron] * real.model.norm.weight / final.square().mean().sqrt()
    )
    assert push == pytest.approx(
        float(written @ (real.lm_head.weight[7] - real.lm_head.weight[8])), abs=1e-4
    )


def test_an_estimate_is_the_slope_of_a_small_step_toward_the_mean(made, factored, monkeypatch):
    model, real = made("llama")
    circuits = Circuits(factored("llama"))
    monkeypatch.setattr("qkov.analyses.prompts.parts._to_run", lambda *_: [])
    parts = circuits.explain(TEXT, 7, 8).parts.set_index("component")
    mean = circuits._runner._loaded().means.at("mlp", 0)

    def lead(share):
        def toward_mean(output):
            return torch.cat([output[:, :1], output[:, 1:].lerp(mean, share)], dim=1)

        with hooked(real, "MLP0", toward_mean):
            logits = real(torch.tensor([model.vocabulary.prompt(TEXT, 64, "text")])).logits[0, -1]
        return float(logits[7] - logits[8])

    assert not parts["exact"].any()
    assert parts["effect"]["MLP0"] == pytest.approx((lead(-0.003) - lead(0.003)) / 0.006, rel=0.02)


def test_every_mlp_is_run_however_few_runs_there_is_time_for(factored, monkeypatch):
    monkeypatch.setattr("qkov.analyses.prompts.parts.MOST_RUNS", 0)
    monkeypatch.setattr("qkov.analyses.prompts.parts.LEAST_RUNS", 0)
    parts = Circuits(factored("llama")).explain(TEXT).parts
    assert parts.query("exact")["component"].tolist() == ["MLP0", "MLP1"]


def test_the_stage_gives_what_python_does(small):
    text, answer = (
        table(small, "prompts/summary").query("prompt == 'ralph'")[["text", "answer"]].iloc[0]
    )
    stored = table(small, "prompts/parts").query("prompt == 'ralph'")
    parts = Circuits(small).explain(text, answer).parts
    assert parts["effect"].tolist() == pytest.approx(
        stored["effect"].tolist(), abs=1e-5, nan_ok=True
    )


@pytest.mark.slow
def test_every_call_keeps_to_one_device(tiny, monkeypatch):
    def results():
        circuits = Circuits(tiny(2))
        change = {"L1H2": "described", "L0H1": "mean", "L0H2": 2}
        return [
            repr(circuits.explain(TEXT, change=change)),
            circuits.generate(TEXT, 3, change, temperature=1),
            circuits.losses(TEXT, change).round(3).tolist(),
            circuits.why(TEXT, "L1H1", 2, 1)["score"].round(3).tolist(),
        ]

    on_cpu = results()
    monkeypatch.setattr(device, "choose_device", PretendGpu)
    assert results() == on_cpu


def test_text_stays_text_in_a_notebook_and_the_figure_names_the_parts(small):
    explanation = Circuits(small).explain("<b>$x$</b>", "<")
    assert "<b>$" not in explanation._repr_html_()
    assert "Answer: &lt;" in explanation._repr_html_()
    names = [label.get_text() for label in explanation.figure().axes[0].get_yticklabels()]
    assert (
        explanation.parts.query("kind == 'head'").sort_values("push")["component"].iloc[-1] in names
    )


@pytest.mark.slow
def test_the_command_needs_no_project(tmp_path, warm):
    text = "law fire horse stone tree gold law fire horse"
    command = ["python", "-m", "qkov", "explain", text, "--model", "models/tiny-2l"]
    printed = call(tmp_path, *command, "--html", "page.html").stdout
    assert "Answer: ␣stone" in printed
    step = next(
        line for line in printed.partition("Skip-trigrams")[2].splitlines() if "L1H2" in line
    )
    assert step.count("␣stone") == 2  # which it reads, and raises
    assert "receive(" in (tmp_path / "page.html").read_text("utf-8")

    done = call(tmp_path, *command, "--answer", " stone", "--change", "L1H2=0", "--json")
    changed = json.loads(done.stdout.splitlines()[-1])
    assert changed["change"] == {"L1H2": 0}
    assert {part["component"]: part["push"] for part in changed["parts"]}["L1H2"] == 0
    for flags, message in {
        ("--change", "L1H2"): "L9H9=0",
        ("--model", "./none"): "--model: there is no",
    }.items():
        failed = call(tmp_path, *command, *flags, check=False)
        assert failed.returncode == 1
        assert message in failed.stdout
        assert "Traceback" not in failed.stdout
