"""Resting tokens: finding them, leaving them out, and describing attention on them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from qkov.analyses.describe.effects import ablate
from qkov.analyses.describe.substitution import substitution_rows
from qkov.api import Circuits
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.engine.baselines import Means
from qkov.measures.description import load_description
from qkov.measures.resting import find_rule, is_resting, stream_lengths, text_in_view
from qkov.measures.surrogate import Surrogate
from qkov.measures.trust import attention_sums, correlation
from qkov.models.run.attention import causal_softmax
from qkov.models.run.model import Model
from qkov.store.parquet import read_origin
from qkov.store.tensors import load_tensors, save_tensors
from tests.made_models import VOCAB, legacy_state, write_legacy
from tests.projects import by_head, run_stages, table

LAYERS = 7
STOP = 3
BREAK = 4


def lengths_with(long):
    """Streams that grow from layer to layer, and are thirty times longer where `long` says."""
    usual = torch.arange(1.0, LAYERS + 1)[:, None, None] * (1 + torch.rand(LAYERS, *long.shape))
    usual[2:, long] *= 30
    return usual


@settings(max_examples=15)
@given(st.integers(0, 999), st.booleans(), st.booleans())
def test_the_rule_gives_the_resting_tokens_of_other_text(seed, second_rests, first_stop_rests):
    torch.manual_seed(seed)
    ids = torch.randint(12, (60, 30))
    long = torch.zeros(60, 30, dtype=torch.bool)
    n_fixed = 2 if second_rests else 1
    long[:, :n_fixed] = True
    for window, tokens in enumerate(ids.tolist()):
        stops = [at for at, token in enumerate(tokens) if token in (STOP, BREAK) and at >= n_fixed]
        if stops and first_stop_rests:
            long[window, stops[0]] = True
    lengths = lengths_with(long)

    rule = find_rule(ids[:40], lengths[:, :40])
    assert rule.markers.tolist() == ([STOP, BREAK] if first_stop_rests else [])
    assert torch.equal(rule.kinds(ids[40:]).any(0), long[40:])


def test_a_passing_long_stream_rests_by_no_rule_and_the_first_token_always_rests():
    lengths = lengths_with(torch.zeros(1, 9, dtype=torch.bool))
    lengths[0, 0, 3] *= 100  # a long embedding
    lengths[2, 0, 5] *= 100
    assert is_resting(lengths).nonzero().tolist() == [[0, 0], [0, 5]]
    rule = find_rule(torch.arange(9)[None], lengths)
    assert rule.kinds(torch.arange(9)[None]).nonzero().tolist() == [[0, 0, 0]]


def test_a_table_that_says_nothing_has_no_trust_in_a_sliding_window():
    torch.manual_seed(0)
    pattern = causal_softmax(torch.randn(1, 1, 256, 256), window=64)
    counted = text_in_view(torch.arange(256)[None] > 0, window=64)
    next_to_nothing = 1e-3 * torch.randn(1, 1, 256, 256)
    assert abs(correlation(attention_sums(pattern, next_to_nothing, counted))) < 0.05
    assert correlation(attention_sums(pattern, pattern.log(), counted)) > 0.999


def resting_at(position):
    """The stream is long at one position. L1H0 rests there, and otherwise reads by the tokens."""
    state = legacy_state(layers=2, heads=2, d_model=32, d_head=16, context=32)
    direction = torch.eye(32)[0] - torch.eye(32)[1]
    state["embed.W_E"][:, :2] = 0
    state["pos_embed.W_pos"].zero_()[position] = 100 * direction
    state["blocks.0.attn.W_O"].zero_()
    state["blocks.0.attn.b_O"].zero_()
    state["blocks.1.ln1.w"].fill_(1)
    state["blocks.1.ln1.b"].zero_()
    for name in ("W_Q", "W_K"):
        state[f"blocks.1.attn.{name}"][0, :, 0] = 0
    state["blocks.1.attn.b_Q"][0] = 4 * torch.eye(16)[0]
    state["blocks.1.attn.b_K"][0] = 0
    state["blocks.1.attn.W_K"][0, :, 0] = direction
    return state


@pytest.fixture(scope="module", params=["no BOS", "after BOS"])
def rests(request, tmp_path_factory):
    """As in Qwen, and as in SmolLM2-1.7B. It gives the project, and the position that rests."""
    folder = tmp_path_factory.mktemp("rests")
    has_bos = request.param == "after BOS"
    position = int(has_bos)
    model = write_legacy(folder / "m", resting_at(position), default_prepend_bos=has_bos)
    changes = {"model.name": str(model), "corpus.run_tokens": 2048, "describe.sampled_tokens": 256}
    return run_stages(folder, ["fetch", "factor", "corpus", "describe"], changes), position


def test_attention_on_a_resting_token_is_reported_apart_and_earns_no_trust(rests):
    folder, position = rests
    assert by_head(folder, "corpus_stats/heads")["bos_attention"]["L1H0"] > 0.9
    assert by_head(folder, "corpus_stats/attention").loc["L1H0", "attention"].max() < 0.05
    trust = by_head(folder, "describe/heads").loc["L1H0"]
    assert trust["trust_position"] < 0.3
    assert trust["trust"] > 0.9
    description = load_description(folder / "data/describe/description.safetensors")
    assert description.resting_positions.tolist() == list(range(position + 1))


def test_a_description_has_a_term_for_each_resting_token(rests):
    folder, position = rests
    text = "Nothing of this sentence was in the corpus."
    real, described = (Circuits(folder).attention(text, described=x)[1, 0] for x in (False, True))
    assert real[position + 1 :, position].min() > 0.8
    np.testing.assert_allclose(described[position + 1 :], real[position + 1 :], atol=0.05)
    whole = table(folder, "describe/substitution").iloc[-1]
    assert whole["long_streams"] == 0
    assert whole["loss"] == pytest.approx(whole["model_loss"], abs=0.02)


def test_an_ablation_spares_bos_alone(rests):
    folder, n_bos = rests
    model = Model.load(folder / "data/factor")
    ids = torch.randint(1, VOCAB, (3, 20), generator=torch.Generator().manual_seed(0))
    ids[:, :n_bos] = 0
    means = Means({"output.1": torch.ones(2, 1, 16)})

    def by_hand(layer, output):
        if layer == 1:
            output[:, 1, n_bos:] = 1

    real = model.logits(model(ids)).log_softmax(-1)
    ablated = model.logits(model(ids, output=by_hand)).log_softmax(-1)
    expected = (real.exp() * (real - ablated)).sum(-1).mean()
    found = ablate(model, ids, means, [Head(1, 1)])[Head(1, 1)].effect
    assert found == pytest.approx(float(expected), rel=1e-4)


def test_a_text_s_first_word_is_a_source_though_heads_rest_on_it(rests):
    folder, position = rests
    parts = Circuits(folder).explain(" the", effects=False).parts.set_index("component")
    assert parts["source"]["L1H0"] == position
    assert parts["attention"]["L1H0"] > 0.9


def with_passing_tokens():
    """Every ninth token's stream is long in layer 1 of 5 alone, and L1H0 rests on those.

    Such tokens attend to each other in L0H0, which writes the long stream, and in L1H1, which
    takes it back. Other tokens shun them in both.
    """
    state = legacy_state(layers=5, heads=2, d_model=32, d_head=16, context=64)
    for name, tensor in state.items():
        if name.endswith("ln1.w"):
            tensor.fill_(1)
        elif name.startswith(("blocks", "pos_embed")):
            tensor.zero_()
    mark, long = ((torch.eye(32)[n] - torch.eye(32)[n + 1]) / 2**0.5 for n in (0, 2))
    words = state["embed.W_E"]
    words[:, 4:] -= words[:, 4:].mean(1, keepdim=True)
    words[:, :4] = 0
    words /= words.norm(dim=1, keepdim=True)
    words[5::9] = 0.8 * words[5::9] + 0.6 * mark

    def each_other(layer, head, reads, size_there, writes):
        attention = f"blocks.{layer}.attn"
        for name in ("W_Q", "W_K", "W_V"):
            state[f"{attention}.{name}"][head, :, 0] = reads / size_there
        state[f"{attention}.W_Q"][head] *= 80
        state[f"{attention}.b_Q"][head, 0] = -40
        state[f"{attention}.W_O"][head, 0] = writes

    each_other(0, 0, reads=mark, size_there=0.6 * 32**0.5, writes=30 * long)
    each_other(1, 1, reads=long, size_there=32**0.5, writes=-30 * long)
    state["blocks.1.attn.b_Q"][0, 0] = 4
    state["blocks.1.attn.W_K"][0, :, 0] = long
    return state


@pytest.fixture(scope="module")
def passing(tmp_path_factory):
    folder = tmp_path_factory.mktemp("passing")
    model = write_legacy(folder / "m", with_passing_tokens())
    changes = {"model.name": str(model), "corpus.run_tokens": 2048, "describe.sampled_tokens": 0}
    run_stages(folder, ["fetch", "factor", "corpus", "describe"], changes)
    factors = Factors.load(folder / "data/factor")
    description = load_description(folder / "data/describe/description.safetensors")
    return folder, Surrogate(Model.load(folder / "data/factor"), factors, description)


def test_heads_that_rest_on_passing_tokens_are_described_once_those_are_known(passing):
    folder, surrogate = passing
    facts = read_origin(folder / "data/describe/heads.parquet")["resting"]
    assert facts == {"positions": [0], "markers": [], "passing_layers": [1]}
    ids = torch.tensor([[0, 30, 31, 14, 33, 34, 23, 36]])
    real = surrogate.model.record(ids, "pattern").pattern[1][0, 0]
    told = surrogate.patterns(1, ids, long=ids % 9 == 5)[-1][0, 0]
    assert real[-1, [3, 6]].sum() > 0.95
    np.testing.assert_allclose(told, real, atol=0.05)
    last = table(folder, "describe/substitution").iloc[-1]
    assert (last["terms"], last["heads"], last["long_streams"]) == ("passing", 10, 0)


def test_the_head_whose_description_leaves_streams_long_is_named_and_spared(passing):
    _, surrogate = passing
    weights = surrogate.description.weights.clone()
    weights[1, 1] = 0
    spoilt = replace(surrogate, description=replace(surrogate.description, weights=weights))
    ids = torch.randint(1, VOCAB, (4, 40), generator=torch.Generator().manual_seed(0))
    ids[:, 0] = 0
    recording = surrogate.model.record(ids, "stream")
    rows = substitution_rows(
        spoilt, ids, recording.final, stream_lengths(recording), torch.zeros(5, 2)
    )
    *_, all_replaced, sparing = rows.data.to_pylist()
    assert all_replaced["long_streams"] > 0.05
    assert (sparing["spared"], sparing["heads"], sparing["long_streams"]) == ("L1H1", 9, 0)
    assert sparing["loss"] == pytest.approx(sparing["model_loss"], abs=0.02)
    assert all_replaced["loss"] != pytest.approx(sparing["model_loss"], abs=0.02)


@pytest.mark.parametrize("numpy", [False, True])
def test_a_description_from_before_resting_kinds_opens_and_gives_its_patterns(scratch, numpy):
    """Those had the same terms, and `first` for what each layer reads at the first position."""
    file = scratch / "data/describe/description.safetensors"
    text = "Nothing of this sentence was in the corpus."
    expected = Circuits(scratch).attention(text, described=True)
    tensors = load_tensors(file)
    older = {name: value for name, value in tensors.items() if not name.startswith("resting")}
    save_tensors(file, older | {"first": tensors["resting_input"][:, 0]})
    assert load_description(file, numpy).resting_positions.tolist() == [0]
    np.testing.assert_array_equal(Circuits(scratch).attention(text, described=True), expected)
