"""Descriptions, on heads that were built by hand, on tiny-2l, and against the running model."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from qkov.analyses.describe import weighing
from qkov.analyses.describe.effects import ablate, effect_columns, estimate
from qkov.analyses.describe.examples import gains
from qkov.analyses.describe.fit import Regression
from qkov.analyses.describe.text import TEMPERATURE, CorpusReader, LayerInputs, sample, split_corpus
from qkov.analyses.describe.weighing import CrossEntropy, Pairs, minimise
from qkov.analyses.describe.work import analyse
from qkov.api import Circuits, QkovError
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.engine.baselines import Means
from qkov.measures.corpus import Corpus
from qkov.measures.description import load_description
from qkov.measures.resting import is_text
from qkov.measures.terms import Key
from qkov.models.run.hooks import HOOK_SITES
from qkov.models.run.model import Model
from qkov.store.parquet import read_origin
from tests.made_models import VOCAB, legacy_state, write_huggingface, write_legacy
from tests.projects import (
    BRIEF,
    SMALL,
    STAGES,
    TWO_PROMPTS,
    by_head,
    call,
    figures_unpainted,
    params_of,
    run_stages,
    table,
)

UP_TO = STAGES[: STAGES.index("describe") + 1]


def built():
    """L0H0 looks one back, L0H1 by the two tokens, and L1H0 does induction through L0H0."""
    state = legacy_state(layers=2, heads=2, d_model=96, d_head=32, context=32)
    for name, tensor in state.items():
        if ".attn.W" in name or name.endswith((".b", "_Q", "_K", "_V", "_O", "W_pos", "W_E")):
            tensor.zero_()
        elif name.endswith(".w"):
            tensor.fill_(1)
    token, position, before = torch.eye(96).chunk(3, 1)
    generator = torch.Generator().manual_seed(0)
    codes = torch.nn.functional.normalize(torch.randn(VOCAB, 32, generator=generator))
    state["embed.W_E"], state["pos_embed.W_pos"] = codes @ token.T, position.T.clone()
    for layer, head, queries, keys in (
        (0, 0, 2 * position, position.roll(1, 1)),
        (0, 1, token, token @ torch.randn(32, 32, generator=generator) / 4),
        (1, 0, 2 * token, before),
    ):
        state[f"blocks.{layer}.attn.W_Q"][head] = queries
        state[f"blocks.{layer}.attn.W_K"][head] = keys
    state["blocks.0.attn.W_V"][0], state["blocks.0.attn.W_O"][0] = token, before.T / 7
    return state


@pytest.mark.slow
def test_the_right_rung_wins(tmp_path):
    changes = {"model.name": str(write_legacy(tmp_path / "m", built())), "corpus.run_tokens": 4096}
    run_stages(tmp_path, UP_TO, changes | {"describe.sampled_tokens": 0})
    trust = by_head(tmp_path, "describe/heads")[["trust_position", "trust_token", "trust"]]
    assert trust.loc["L0H0"].min() > 0.99
    assert (trust.loc["L0H1"] > [0.3, 0.95, 0.95]).tolist() == [False, True, True]
    assert (trust.loc["L1H0"] > [0.4, 0.4, 0.95]).tolist() == [False, False, True]


@pytest.mark.slow
def test_a_rotary_layer_that_reads_only_tokens_is_described_exactly(tmp_path):
    model = write_huggingface(tmp_path / "m", "gpt_neox", rotary_pct=0.5)
    circuits = Circuits(run_stages(tmp_path, UP_TO, SMALL | {"model.name": str(model)}))
    text = "Nothing of this sentence was ever in the corpus, by any chance."
    real, described = (circuits.attention(text, described=x) for x in (False, True))
    np.testing.assert_allclose(described[0], real[0], atol=0.03)
    assert abs(described[1] - real[1]).max() > 0.1


def test_substitution_is_the_model_run_on_the_api_s_patterns(small):
    model, circuits = Model.load(small / "data/factor"), Circuits(small)
    corpus = Corpus.load(small / "data/corpus_stats")
    windows = split_corpus(model, corpus, params_of("describe")).held_out
    patterns = torch.tensor(np.stack([circuits.attention(x, True) for x in windows.tolist()]))
    trials, divergence = (
        table(small, "describe/substitution"),
        table(small, "describe/heads")["divergence"],
    )
    assert trials["heads"].tolist() == [6, 6, 6, 6, 2, 3, 4, 6]
    for row in trials.query("terms == 'previous token'").itertuples():
        chosen = torch.tensor(divergence.rank().to_numpy() <= row.heads).view(2, 3, 1, 1)
        final = model(windows, pattern=lambda n, real: torch.where(chosen[n], patterns[:, n], real))  # noqa: B023
        assert row.loss == pytest.approx(
            float(model.losses(final[:, :-1], windows[:, 1:]).mean()), abs=1e-4
        )


@pytest.mark.parametrize("n_windows", [1, 13])
def test_no_part_of_a_held_out_window_is_fitted_or_counted(small, n_windows):
    """Each token stands once in this corpus, so it shows where it went."""
    model = Model.load(small / "data/factor")
    text = np.arange(1, 1 + 13 * 45).reshape(n_windows, -1)
    corpus = replace(
        Corpus.load(small / "data/corpus_stats"),
        windows=np.pad(text, ((0, 0), (1, 0))),
        counts=np.bincount(text.ravel(), minlength=VOCAB),
        held_out=text[:0],
    )
    split = split_corpus(model, corpus, params_of("describe", window=16))
    held_out = split.held_out[:, 1:]
    assert not split.counts[held_out].any()
    assert split.counts[split.fitted[:, 1:]].all()
    assert len(split.fitted) + len(held_out) == 39
    if n_windows > 1:
        assert held_out.ravel().tolist() == text[[1, 7]].ravel().tolist()


def test_held_out_documents_score_the_descriptions_and_change_no_fit(small, scratch):
    vocabulary = Model.load(small / "data/factor").vocabulary
    documents = scratch / "data/corpus/held-out"
    shutil.rmtree(documents)
    documents.mkdir()
    text = "A wholly other document, which only scores. " * 40
    (documents / "other.txt").write_text(text)
    run_stages(scratch, ["corpus", "describe"])
    windows = table(scratch, "describe/windows").query("part == 'held out'")
    for ids in windows.groupby("window")["token_id"].agg(list):
        assert vocabulary.text_of(ids) in text
    assert table(scratch, "corpus_stats/frequencies").equals(
        table(small, "corpus_stats/frequencies")
    )
    fit = "data/describe/description.safetensors"
    assert (scratch / fit).read_bytes() == (small / fit).read_bytes()
    assert not table(scratch, "describe/heads").equals(table(small, "describe/heads"))

    (documents / "other.txt").write_text("Too short.")
    with pytest.raises(SystemExit, match="held-out/ has fewer than"):
        run_stages(scratch, ["corpus"])
    shutil.rmtree(documents)
    run_stages(scratch, ["corpus", "describe"])
    assert read_origin(scratch / "data/describe/heads.parquet")["held_out_documents"] is False


def test_held_out_text_that_only_repeats_the_rest_is_named_as_the_cause(small):
    factors = Factors.load(small / "data/factor")
    text = np.random.default_rng(0).integers(1, VOCAB, (6, 255))
    text[1] = text[0]
    corpus = replace(
        Corpus.load(small / "data/corpus_stats"),
        windows=np.pad(text, ((0, 0), (1, 0))),
        held_out=text[:0],
    )
    model = Model.load(small / "data/factor")
    params = params_of("describe", window=16)
    description, (heads, *_) = analyse(model, factors, split_corpus(model, corpus, params), params)
    assert description is None
    assert "only repeats the rest" in heads.facts["problem"]


def test_sampled_text_has_no_bos_after_the_first_even_if_the_model_wants_nothing_else(small):
    model = Model.load(small / "data/factor")
    model.weights.b_U[model.arch.bos] += 100
    ids, p = sample(model, torch.ones(VOCAB), out=LayerInputs.empty(model.arch, 4, 20))
    assert len(ids[:, 1:].unique()) > 20
    assert p[model.arch.bos] == 0


def test_the_largest_estimates_are_run_and_on_the_same_text(small):
    model = Model.load(small / "data/factor")
    windows = torch.randint(1, VOCAB, (4, 40), generator=torch.Generator().manual_seed(0))
    means = Means({f"output.{layer}": torch.zeros(3, 1, 8) for layer in range(2)})
    model.weights.W_O[0] *= 0.1  # so the largest are in the second layer
    heads = pd.DataFrame(effect_columns(model, windows, means, params_of("describe", ablations=3)))
    assert heads["exact"].tolist() == [False] * 3 + [True] * 3
    by_hand = ablate(model, windows, means, model.arch.heads()[3:])
    assert heads["effect"][3:].tolist() == [one.effect for one in by_hand.values()]


def test_a_description_runs_no_layer(small, monkeypatch):
    monkeypatch.setattr(Model, "head_outputs", None)
    patterns = Circuits(small).attention([0, 5, 9], described=True)
    assert patterns.shape == (2, 3, 3, 3)
    np.testing.assert_allclose(patterns.sum(-1), 1, atol=1e-5)


@settings(max_examples=20)
@given(st.integers(0, 999))
def test_newton_s_method_recovers_the_weights(seed):
    torch.manual_seed(seed)
    features, weights, seen = torch.randn(4, 60, 12), 2 * torch.randn(4), torch.rand(60, 12) < 0.8
    real = torch.einsum("t,tqs->qs", weights, features).masked_fill(~seen, -torch.inf).softmax(-1)
    objective = CrossEntropy(features[:, seen].T, real[seen], Pairs(seen))
    assert torch.allclose(minimise(objective, torch.zeros(4)), weights, rtol=0.05, atol=0.02)


def test_a_resting_head_is_not_stranded_by_a_step_that_helps_but_is_too_long(monkeypatch):
    """It gives 0.95 to the first of 128 sources. Newton's step is 120, and 40 would also help."""
    is_first = torch.eye(128)[0]
    real = 0.95 * is_first + 0.05 / 127 * (1 - is_first)
    objective = CrossEntropy(is_first[:, None], real, Pairs(torch.ones(1, 128, dtype=torch.bool)))
    by_hand = np.log(0.95 / 0.05 * 127)
    assert minimise(objective, torch.zeros(1)).item() == pytest.approx(by_hand, abs=0.05)
    monkeypatch.setattr(weighing, "MOST_STEPS", 1)
    assert by_hand < minimise(objective, torch.zeros(1)).item() < 2 * by_hand


@settings(max_examples=10)
@given(st.integers(0, 999))
def test_the_maps_are_a_dense_ridge_regression_toward_multiples_of_the_identity(seed):
    torch.manual_seed(seed)
    E = torch.randn(20, 6) + 3
    ids = torch.randint(20, (7, 12))
    layer_input = E[ids] @ torch.randn(6, 6) + 2 * E[ids.roll(1, dims=1)] + torch.randn(7, 12, 6)

    def centred(x):
        return (x - x.mean(0) - x.mean(1, keepdim=True) + x.mean((0, 1))).flatten(0, 1).double()

    own, previous, y = map(centred, (E[ids[:, 1:]], E[ids[:, :-1]], layer_input[:, 1:]))
    sides = torch.stack([own.ravel(), previous.ravel()], dim=1)
    multiples = torch.linalg.lstsq(sides, y.ravel()).solution
    prior = torch.cat([multiple * torch.eye(6).double() for multiple in multiples])
    strengths = torch.tensor([1, 1.25]) * sides.square().sum(0) / len(y)
    ridge = strengths.sqrt().repeat_interleave(6).diag()
    inputs = torch.cat([torch.cat([own, previous], dim=1), ridge])
    expected = torch.linalg.lstsq(inputs, torch.cat([y, ridge @ prior])).solution
    found = Regression(E, ids, resting=torch.arange(12).expand(7, 12) == 0).maps(layer_input)
    assert torch.allclose(found.flatten(0, 1).double(), expected, atol=1e-4)


def test_sampling_follows_the_model(tiny):
    model = Model.load(tiny(2) / "data/factor")
    inputs = LayerInputs.empty(model.arch, 40, 50)
    ids, p = sample(model, torch.ones(4096), out=inputs)
    recording = model.record(ids, "stream")
    assert torch.allclose(inputs.normed[1], model.norm(recording.stream[1]), atol=1e-4)
    log_p = model.logits(recording.final[:, :-1]).log_softmax(-1)
    expected_loss = -((log_p / TEMPERATURE).softmax(-1) * log_p).sum(-1).mean()
    assert model.losses(recording.final[:, :-1], ids[:, 1:]).mean().item() == pytest.approx(
        expected_loss.item(), abs=0.15
    )
    assert p.sum().item() == pytest.approx(1, abs=1e-4)


def test_gains_are_the_slopes_of_the_next_token_s_log_probability(small):
    model, ids = Model.load(small / "data/factor"), torch.tensor([[0, 17, 300, 41, 17, 99]])
    recording = model.record(ids, *HOOK_SITES)
    final, values = recording.final[0, 4].requires_grad_(), recording.value[1][0, 2]
    logits = final / model.norm_scale(final.detach()) @ model.weights.W_U + model.weights.b_U
    (slope,) = torch.autograd.grad(logits.log_softmax(-1)[99], final)
    written = (values - values[1:].mean(0)) @ model.weights.W_O[1, 2]
    expected = recording.pattern[1][0, 2, 4] * (written @ slope)
    slopes = CorpusReader(model, n_tokens=6).examples.next_token_slopes(
        ids, recording.final.detach()
    )
    by_layer = list(gains(model, is_text(recording), recording, slopes))
    assert torch.allclose(by_layer[1][0, 2, 4], expected, atol=1e-5)


def test_tiny_2l_s_induction_circuit_shows_in_links_tables_and_sentences(tiny):
    keys = table(tiny(2), "describe/links").query("kind == 'K'").sort_values("share")
    assert keys.groupby("to_head")["from_head"].last()[[1, 2, 3]].tolist() == [1, 1, 1]
    tops = by_head(tiny(2), "tables/previous").query("rank == 1")
    assert "L0H1" not in tops.index
    assert (tops.loc["L1H2", "source"] == tops.loc["L1H2", "token"]).mean() > 0.9
    sentences = by_head(tiny(2), "roles/heads")["sentence"]
    assert sentences["L0H1"].startswith("Of its attention on the text, it gives the previous")
    assert "previous token 99%." in sentences["L0H1"]
    assert "reads what followed an earlier copy of the current token" in sentences["L1H2"]
    assert "among their own most raised" in sentences["L1H2"]


def test_estimated_effects_agree_with_real_ablations(tiny):
    heads = table(tiny(2), "describe/heads")
    assert heads["exact"].all()
    assert (heads["effect_estimate"] / heads["effect"]).between(0.5, 2).all()


def test_the_direct_estimate_is_the_divergence_when_no_later_layer_sees_the_change(small):
    """For a change small enough to be of second order, and at one position, so no spans add up."""
    model = Model.load(small / "data/factor")
    windows = torch.tensor([[0, 17]]).repeat(4000, 1)
    recording = model.record(windows[0], "output")
    outputs = torch.stack(recording.output)[:, :, 1]
    changes = 0.05 * torch.randn(outputs.shape, generator=torch.Generator().manual_seed(0))
    by_layer = enumerate((outputs + changes)[:, :, None])
    found = estimate(model, windows, Means({f"output.{layer}": one for layer, one in by_layer}))
    log_p = model.logits(recording.final[1]).double().log_softmax(-1)
    for head in model.arch.heads():
        moved = recording.final[1] + changes[head] @ model.weights.W_O[head]
        divergence = log_p.exp() @ (log_p - model.logits(moved).double().log_softmax(-1))
        assert float(found.direct[head]) == pytest.approx(float(divergence) / 2, rel=0.1)
    assert not torch.allclose(found.direct[0], found.total[0], rtol=0.1)


@pytest.mark.slow
def test_the_fitted_ranking_is_the_dense_lift_in_every_reader(scratch):
    run_stages(scratch, ["tables", "examples"], {"tables.ranking": "fitted"})
    factors, head = Factors.load(scratch / "data/factor"), Head(1, 2)
    found = load_description(scratch / "data/describe/description.safetensors")
    scores = found.unnormalised(factors, head, Key.SOURCE).rows(torch.arange(VOCAB))
    scores = scores[:, found.destinations.argsort()]
    lift = scores - (scores + (-found.rarity).log_softmax(0)[:, None]).logsumexp(0)
    asked = Circuits(scratch).by_source(40, "L1H2", fitted=True).query("circuit == 'qk'")
    column = Circuits(scratch).by_destination(40, "L1H2", fitted=True)
    np.testing.assert_allclose(column["score"], lift[:, 40].topk(10).values, atol=0.05)
    for rows in (asked, *(by_head(scratch, f"{x}/qk").loc["L1H2"] for x in ("tables", "examples"))):
        sources = rows["source_id"].tolist()
        np.testing.assert_allclose(
            rows["score"], lift[sources, rows["token_id"].tolist()], atol=0.05
        )
        np.testing.assert_allclose(
            rows["score"], lift[sources[::10]].topk(10).values.ravel(), atol=0.05
        )
    said = call(scratch, "qkov", "query", "--source", " the", "--head", "L1H2", "--fitted").stdout
    assert f"{by_head(scratch, 'describe/heads')['trust']['L1H2']:.2f}\n" in said


@pytest.mark.slow
@figures_unpainted()
def test_a_corpus_too_small_to_fit_gets_a_message_and_the_rest_of_the_report(scratch):
    (scratch / "little.txt").write_text("Only a few words are here, and no more.")
    changes = BRIEF | {"corpus.path": "little.txt", "prompts": TWO_PROMPTS}
    run_stages(scratch, STAGES[STAGES.index("corpus") :], changes)
    report = (scratch / "reports/report.md").read_text("utf-8")
    assert "Heads are not described: that takes 1,000 tokens" in report
    assert "## Copying" in report
    with pytest.raises(QkovError, match="more text in corpus"):
        Circuits(scratch).attention("a", described=True)
    with pytest.raises(SystemExit, match="fitted needs the heads' descriptions"):
        run_stages(scratch, ["tables"], {"tables.ranking": "fitted"})
