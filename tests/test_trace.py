"""Traces on small models, against transformers with plain hooks."""

import json
import math
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch

from qkov.analyses.prompts.trace import drops, tracing
from qkov.analyses.prompts.trace.steps import Step, StepRuns
from qkov.analyses.prompts.trace.text import TracedText
from qkov.analyses.prompts.trace.words import Word
from qkov.api import Circuits, QkovError, Set
from qkov.circuits.vocabulary import TextIds
from tests.made_models import FAMILIES, VOCAB
from tests.plain_hooks import all_hooked, seen_at
from tests.projects import run_stages, table

TEXT = "The king rode to the old stone house and the"
REPEATED = "law fire horse stone tree gold law fire horse"


def log_odds(real, ids, answers, hooks=None, rivals=None):
    with all_hooked(real, hooks or {}):
        logits = real(torch.tensor([ids])).logits[0, -1, :VOCAB].double()
    rivals = rivals or [token for token in range(VOCAB) if token not in answers]
    return float(logits[answers].logsumexp(0) - logits[rivals].logsumexp(0))


def taken(real, name, other, positions):
    """A hook that gives a part its value on another text, at these positions."""
    theirs = seen_at(real, name, other)

    def hook(value):
        value[..., positions, :] = theirs[positions]
        return value

    return hook


def with_steps(real, heads, ids, other, end, steps):
    """Hooks that take every head's output from `other`, from `end` on, apart from the steps'."""
    after = range(end, len(ids))
    return {
        head: taken(real, head, other, [at for at in after if (head, at) not in steps])
        for head in map(str, heads)
    }


@pytest.mark.parametrize("family", FAMILIES)
def test_a_set_of_steps_is_plain_hooks_none_give_the_replacement_and_all_the_text(made, family):
    model, real = made(family)
    random = np.random.default_rng(0)
    ids = random.integers(1, VOCAB, 13).tolist()
    word, replacements = Word(2, 4, ""), [[17, 300], [41, 5]]
    text = TracedText(model, TextIds(ids), [7])
    runs = StepRuns.of(text, word, replacements)
    heads = model.arch.heads()
    every = [Step(head, position) for head in heads for position in range(word.end, len(ids))]
    some = [step for step in every if step.position in (5, 9, 12) and random.random() < 0.5]

    others = text.with_replacements(word, replacements).tolist()
    named = {(str(head), position) for head, position in some}
    hooks = (with_steps(real, heads, ids, other, word.end, named) for other in others)
    expected = np.mean([log_odds(real, ids, [7], own) for own in hooks])
    replaced = np.mean([log_odds(real, other, [7]) for other in others])
    for steps, wanted in ((some, expected), ([], replaced), (every, log_odds(real, ids, [7]))):
        (kept,) = runs.kept(runs.masks(steps)[None])
        assert float(runs.scores.mean()) + kept * runs.drop == pytest.approx(wanted, abs=1e-4)
    assert abs(expected - replaced) > 5e-4


@pytest.fixture(scope="module")
def opened(factored, made):
    """A random model, as `Circuits` and as transformers has it."""
    return cache(lambda family: (Circuits(factored(family)), made(family)[1]))


@pytest.fixture
def any_drop(monkeypatch):
    """A random model's drops are small, and of either sign."""
    monkeypatch.setattr(tracing, "least_drop", lambda _: -math.inf)


def ids_of(circuits, text):
    return [circuits._vocabulary.labels.index(token) for token in circuits.tokens(text)]


def replaced_texts(circuits, ids, trace):
    """Those that the trace was scored on."""
    start, end, _ = trace._word
    return [[*ids[:start], *tokens, *ids[end:]] for tokens in trace._scored_on]


@pytest.mark.parametrize("family", ["gpt2", "gemma2", "qwen3"])
@pytest.mark.parametrize("is_changed", [False, True])
def test_every_number_of_a_trace_is_that_of_plain_hooks(opened, any_drop, family, is_changed):
    circuits, real = opened(family)
    ids = ids_of(circuits, TEXT)
    vector = torch.randn(3, 32, generator=torch.Generator().manual_seed(0))

    def set_three(value):
        value[..., 1:4, :] = vector
        return value

    change, own_hooks = ({"MLP0@1:4": Set(vector)}, {"MLP0": set_three}) if is_changed else ({}, {})
    answers, rivals = [7, 8], [9, 10, 11]
    trace = circuits.trace(ids, answers, rivals, word=" old", change=change)
    others = replaced_texts(circuits, ids, trace)
    assert len(others) == 6
    heads, end = circuits._arch.heads(), trace._word.end

    with all_hooked(real, own_hooks):

        def mean_lead(hooks_for, texts=None):
            pairs = zip(texts or [ids] * len(others), others, strict=True)
            return np.mean(
                [log_odds(real, run, answers, hooks_for(one), rivals) for run, one in pairs]
            )

        on_text, replaced = mean_lead(lambda _: {}), mean_lead(lambda _: {}, others)

        def kept(steps):
            lead = mean_lead(lambda other: with_steps(real, heads, ids, other, end, steps))
            return (lead - replaced) / (on_text - replaced)

        ranked = list(zip(trace.steps["component"], trace.steps["position"], strict=True))
        chosen = set(ranked[: int(trace._tables.summary.steps)])
        every = {(str(head), at) for head in heads for at in range(len(ids))}
        close = {"abs": 2e-4 / abs(on_text - replaced)}
        assert trace.kept == pytest.approx(kept(chosen), **close)
        assert trace.left == pytest.approx(kept(every - chosen), **close)
        assert trace.steps["kept"][2] == pytest.approx(kept(set(ranked[:3])), **close)
        without_first = kept(chosen - {ranked[0]})
        assert trace.steps["share"][0] == pytest.approx(trace.kept - without_first, **close)
        for part in (trace.mlps.iloc[0], trace.neurons.iloc[0]):
            name, at = part["component"], [part["position"]]
            lead = mean_lead(lambda other, name=name, at=at: {name: taken(real, name, other, at)})
            assert part["share"] == pytest.approx((on_text - lead) / (on_text - replaced), **close)

        at = len(ids) - 2
        denoised = mean_lead(lambda _: {"resid1": taken(real, "resid1", ids, [at])}, others)
        noised = mean_lead(lambda other: {"MLP1": taken(real, "MLP1", other, [-1])})
    stream, mlps = trace.layers(), trace.layers("mlp", "noise", positions=[-1])
    assert stream.loc[1, at] == pytest.approx((denoised - replaced) / (on_text - replaced), **close)
    assert mlps.iloc[1, 0] == pytest.approx((on_text - noised) / (on_text - replaced), **close)
    assert stream.loc[2, len(ids) - 1] == pytest.approx(1, **close)
    assert not stream.loc[:, : trace._word.start - 1].to_numpy().any()


@pytest.mark.parametrize("fluent_tokens", [32, 2])
def test_a_drop_is_the_mean_over_the_more_fluent_half(made, monkeypatch, fluent_tokens):
    monkeypatch.setattr(drops, "FLUENT_TOKENS", fluent_tokens)
    model, real = made("llama")
    ids = model.vocabulary.prompt(TEXT, 64, "")
    text = TracedText(model, ids, [7])
    drawn = drops.draw_replacements(text, text.words, drops.DRAWN)
    for word, found in drops.word_drops(text).items():

        def loss(other, end=word.end):
            log_p = real(torch.tensor([other])).logits[0].log_softmax(-1)
            return -sum(
                float(log_p[at - 1, ids[at]]) for at in range(len(ids))[end:][:fluent_tokens]
            )

        others = sorted(text.with_replacements(word, drawn[word]).tolist(), key=loss)
        others = others[: math.ceil(len(others) / 2)]
        assert [other[word.start : word.end] for other in others] == found.replacements
        fall = log_odds(real, ids, [7]) - np.mean([log_odds(real, one, [7]) for one in others])
        assert found.drop == pytest.approx(fall, abs=1e-4)


def test_a_neuron_s_activation_is_traced_on_any_token(opened, any_drop):
    circuits, real = opened("gpt2")
    whole = ids_of(circuits, TEXT)
    trace = circuits.trace(whole, target="MLP0N5@-3", word="king")
    ids = whole[:-2]
    others = replaced_texts(circuits, ids, trace)
    steps = trace.steps[: int(trace._tables.summary.steps)]
    named = set(zip(steps["component"], steps["position"], strict=True))

    def activation(run, other=None):
        heads = circuits._arch.heads()
        hooks = with_steps(real, heads, ids, other, trace._word.end, named) if other else {}
        with all_hooked(real, hooks):
            return float(seen_at(real, "MLP0N5", run)[-1])

    replaced = np.mean(list(map(activation, others)))
    given = np.mean([activation(ids, other) for other in others]) - replaced
    assert trace.kept * (activation(ids) - replaced) == pytest.approx(given, abs=1e-4)
    assert trace.steps["component"].str.startswith("L0").all()
    assert "MLP0N5's activation on" in trace.sentence


@pytest.fixture(scope="module")
def induction(tiny):
    return Circuits(tiny(2))


def test_an_induction_head_is_found_and_said_with_its_figure(induction):
    trace = induction.trace(REPEATED, word="stone")
    first = trace.steps[:2].set_index("component").loc["L1H1"]
    assert trace.tokens[first["source"]] == " stone"
    assert first["attention"] == pytest.approx(
        induction.attention(REPEATED)[1, 1, -1, first["source"]], abs=1e-5
    )
    assert 'L1H2, L1H1 and L1H3 read " stone" and raise " stone"' in trace.sentence
    *before, whole = trace.steps.query("in_trace")["kept"]
    assert whole == pytest.approx(trace.kept) and whole >= 0.9 > max(before, default=0)
    assert trace.words.set_index("word")["drop"][" stone"] == pytest.approx(trace.drop)
    assert "L1H2" in [text.get_text() for text in trace.figure().axes[0].texts]
    assert trace.layers().figure().axes[0].get_ylabel() == "Layer"
    assert "data:image/png" in trace._repr_html_()
    assert json.loads(trace.to_json())["kept"] == pytest.approx(trace.kept)
    assert repr(pickle.loads(pickle.dumps(trace))) == repr(trace)


def test_a_relay_is_said_and_drawn(induction):
    trace = induction.trace(REPEATED, word=induction.tokens(REPEATED).index(" horse"))
    assert 'L0H1 takes " horse" to " stone"' in trace.sentence
    drawn = [text.get_text() for text in trace.figure().axes[0].texts]
    assert {"L0H1", "L1H2"} <= set(drawn)


def test_by_default_the_largest_drop_before_the_last_word_is_traced(induction):
    trace = induction.trace(REPEATED)
    earlier = trace.words[:-1]
    assert trace.word == earlier["word"][earlier["drop"].idxmax()]
    pd.testing.assert_frame_equal(induction.explain(REPEATED).trace.steps, trace.steps)
    assert induction.explain(REPEATED, effects=False).trace is None


def test_a_user_s_replacements_as_words_or_as_whole_texts(induction):
    as_words = induction.trace(REPEATED, word="stone", contrast=["king", " water"])
    as_texts = induction.trace(
        REPEATED, contrast=[REPEATED.replace("stone", one) for one in ("king", "water")]
    )
    assert as_words.replacements == as_texts.replacements == [" king", " water"]
    assert as_words.kept == as_texts.kept
    assert "the 2 replacements that chose them" in as_words.sentence
    p = induction.predict(REPEATED.replace("stone", "king"), 1000).set_index("token")["probability"]
    q = induction.predict(REPEATED)["probability"][0]
    drop = induction.trace(REPEATED, word="stone", contrast="king").drop
    assert drop == pytest.approx(math.log(q / (1 - q) * (1 - p[" stone"]) / p[" stone"]), abs=1e-3)


def test_where_there_is_no_story_none_is_told(induction):
    idle = induction.trace(REPEATED, word="tree")
    assert '"tree" is not traced' in idle.sentence
    assert idle.steps.empty and math.isnan(idle.kept)
    with pytest.raises(QkovError, match="no trace to draw"):
        idle.figure()
    assert "no head has to carry it" in induction.trace(REPEATED, word=-1).sentence
    for text in ("the", [0]):
        assert induction.trace(text).word is None
    switched_off = {f"L1H{head}": 0 for head in range(4)}
    assert induction.trace(REPEATED, " stone", word=4, change=switched_off).verdict == "no word"


def test_in_a_long_text_gradients_choose_the_words(induction, monkeypatch):
    monkeypatch.setattr(drops, "RUN_TOKENS", 0)
    monkeypatch.setattr(drops, "LEAST_WORDS", 2)
    trace = induction.trace(REPEATED)
    run = trace.words.query("exact")
    assert len(run) == 3 and " stone" in set(run["word"])
    assert not trace.words.query("not exact")["replacements"].map(len).any()
    assert "estimates" in repr(trace)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"word": "zebra"}, r'names no word of this text, which has "'),
        ({"word": 99}, "names no word"),
        ({"word": (0, 2)}, "names no word"),
        ({"word": 1.5}, "names no word"),
        ({"word": "stone", "contrast": "stone"}, "has already"),
        ({"word": "stone", "contrast": "xyzzy"}, r"has \d tokens .* replaces has 1"),
        ({"word": "tree", "contrast": REPEATED.replace("stone", "king")}, "outside"),
        ({"answer": [" stone", " tree"], "versus": " tree"}, "no difference"),
        ({"answer": []}, "answer is empty"),
        ({"target": "L0H1"}, "must be a neuron"),
        ({"target": "MLP0N1"}, "has no MLP0N1"),
    ],
)
def test_mistakes_are_named(induction, arguments, message):
    with pytest.raises(QkovError, match=message):
        induction.trace(REPEATED, **arguments)


def test_the_stage_stores_python_s_trace_and_the_report_tells_it(traced, induction):
    trace = induction.trace(REPEATED, word="stone")
    stored = table(traced, "prompts/steps").query("prompt == 'a'").drop(columns="prompt")
    pd.testing.assert_frame_equal(stored, trace.steps, atol=1e-4)
    assert table(traced, "prompts/trace")["prompt"].tolist() == ["a", "idle"]
    report = (traced / "reports/report.md").read_text("utf-8")
    assert "L1H3 read `␣stone` and raise `␣stone`" in report
    assert "(figures/trace_a.png)" in report
    assert "| not traced |" in report


def test_a_prompt_s_word_is_checked_by_its_key(scratch):
    with pytest.raises(SystemExit, match=r"prompts\.a\.word: 'zebra' names no word"):
        run_stages(scratch, ["prompts"], {"prompts": {"a": {"text": TEXT, "word": "zebra"}}})


def test_a_set_s_pushes_sum_to_its_lead_and_its_effects_are_those_of_a_run(opened):
    circuits, real = opened("llama")
    ids = ids_of(circuits, TEXT)
    answers, rivals = [7, 8, 20, 21], [9, 10]
    found = circuits.explain(ids, answers, rivals, trace=False)
    lead = log_odds(real, ids, answers, rivals=rivals)
    pushes = found.parts.query("kind != 'neuron'")["push"].sum()
    assert [found.explained, pushes] == pytest.approx([lead, lead], abs=1e-4)
    assert found.probability == pytest.approx(
        1 / (1 + math.exp(-log_odds(real, ids, answers))), rel=1e-4
    )
    without = circuits.explain(ids, answers, rivals, {"MLP1": "mean"}, effects=False).explained
    assert found.parts.set_index("component")["effect"]["MLP1"] == pytest.approx(
        lead - without, abs=1e-4
    )
    assert found.answer.endswith("|…")
