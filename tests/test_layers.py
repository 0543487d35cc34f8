"""Composition, induction scores, paths and trust, each against the slow and obvious way."""

import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy

from qkov.analyses.composition.work import composition_scores, random_scores
from qkov.analyses.paths.orders import freeze, window_rows
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.measures.corpus import Corpus
from qkov.measures.resting import text_in_view
from qkov.measures.trust import attention_sums, correlation, push_sums
from qkov.models.run.attention import causal_softmax
from qkov.models.run.model import Model
from tests.made_models import legacy_state, plain_logits, write_legacy
from tests.projects import SMALL, by_head, run_stages, table

IDS = [0, 17, 300, 41, 17, 300, 99, 5]


@given(st.integers(0, 999), st.sampled_from("QKV"), st.integers(2, 9), st.integers(1, 5))
def test_composition_is_the_dense_formula(seed, kind, d_model, d_head):
    torch.manual_seed(seed)
    W_Q, W_K, W_V, W_O = torch.randn(4, 3, 2, d_model, d_head) * torch.rand(d_head).add(0.1)
    scores = composition_scores(kind, W_Q, W_K, W_V, W_O.mT)
    A = W_V @ W_O.mT
    B = {"Q": W_Q @ W_K.mT, "K": W_K @ W_Q.mT, "V": A}[kind]
    for a, b in itertools.product(itertools.product(range(3), range(2)), repeat=2):
        expected = (A[a] @ B[b]).norm() / (A[a].norm() * B[b].norm()) if a[0] < b[0] else torch.nan
        assert float(scores[a][b]) == pytest.approx(float(expected), abs=1e-5, nan_ok=True)


def test_the_random_baseline():
    assert float(random_scores(512, 64, 16).mean()) == pytest.approx(512**-0.5, rel=0.01)


def test_the_composed_qk_score_is_the_dense_circuit_s(small):
    factors = Factors.load(small / "data/factor")
    w, E = factors.weights, factors.E(0).vectors.double()
    QK, OV = (w.W_Q[1, 2] @ w.W_K[1, 2].T).double(), (w.W_V[0, 1] @ w.W_O[0, 1]).double()
    values = torch.linalg.eigvals(E @ QK @ OV.T @ E.T)
    expected = float(values.sum().real / values.abs().sum())
    assert factors.qk_through(Head(1, 2), Head(0, 1)).copy_score() == pytest.approx(
        expected, abs=1e-4
    )


def test_one_plus_2h_plus_h_squared_terms_rebuild_the_logits(small):
    model = Model.load(small / "data/factor")
    w = model.weights
    recording = model.record(IDS, "stream", "pattern")
    frozen, direct = freeze(model, recording)
    first = frozen.write(0, direct[0])
    terms = [
        direct[2],
        *first,
        *frozen.write(1, direct[1]),
        *(t for x in first for t in frozen.write(1, x)),
    ]
    assert len(terms) == 1 + 2 * 3 + 3**2
    rebuilt = sum(terms) / frozen.scales[-1] @ w.W_U + w.b_U
    assert torch.allclose(rebuilt.double(), plain_logits(legacy_state(), IDS), atol=1e-4)


def test_orders_follow_the_paper_s_procedure_at_depth_three(tmp_path):
    state = legacy_state(layers=3)
    run_stages(
        tmp_path, ["fetch", "factor"], {"model.name": str(write_legacy(tmp_path / "m", state))}
    )
    model = Model.load(tmp_path / "data/factor")
    w = model.weights
    recording, targets = model.record(IDS, "stream", "pattern"), torch.tensor(IDS[1:])
    frozen, _ = freeze(model, recording)
    rows = window_rows(model, torch.tensor(IDS), recording)
    saved = [0, 0, 0]
    for row in rows.orders:  # each run adds the head outputs of the run before
        x, outputs = recording.stream[0], []
        for layer in range(3):
            outputs.append(frozen.write(layer, x).sum(0))
            x = x + saved[layer] + w.b_O[layer]
        saved = outputs
        loss = cross_entropy((x / frozen.scales[-1] @ w.W_U + w.b_U)[:-1], targets)
        assert row["loss"] == pytest.approx(float(loss), abs=1e-4)
    assert row["loss"] == pytest.approx(
        float(cross_entropy(plain_logits(state, IDS)[:-1], targets)), abs=1e-4
    )
    for order, parts in ((1, rows.heads), (2, rows.virtual_heads)):
        for column in ("gain", "bos_gain"):
            assert sum(x[column] for x in parts) == pytest.approx(
                rows.orders[order][column], abs=1e-4
            )


def test_the_last_order_is_the_model_s_loss_on_the_corpus(small):
    windows = Corpus.load(small / "data/corpus_stats").windows.tolist()
    losses = torch.stack(
        [
            cross_entropy(plain_logits(legacy_state(), ids)[:-1], torch.tensor(ids[1:]))
            for ids in windows
        ]
    )
    last = table(small, "paths/orders").iloc[-1]
    assert [last["loss"], last["model_loss"]] == pytest.approx([float(losses.mean())] * 2, abs=1e-4)
    assert last["loss_error"] == pytest.approx(float(losses.std()) / len(windows) ** 0.5, abs=1e-4)


def test_heads_that_only_look_at_bos_pass_everything_through_it(small):
    model = Model.load(small / "data/factor")
    recording = model.record(IDS, "stream", "pattern")
    for pattern in recording.pattern:
        pattern.zero_()[..., 0] = 1
    for row in window_rows(model, torch.tensor(IDS), recording).orders[1:]:
        assert row["bos_gain"] == pytest.approx(row["gain"], abs=1e-3)


def test_trust_is_one_where_the_tables_are_the_head(tmp_path):
    state = legacy_state()
    for name in ("pos_embed.W_pos", "blocks.0.ln1.b", "blocks.0.attn.b_Q"):
        state[name].zero_()
    changes = SMALL | {"model.name": str(write_legacy(tmp_path / "m", state))}
    trust = by_head(
        run_stages(tmp_path, ["fetch", "factor", "corpus", "paths"], changes), "paths/trust"
    )
    assert (trust.query("layer == 0")[["qk_trust", "ov_trust"]] > 0.9999).all(axis=None)
    assert (trust.query("layer == 1")[["qk_trust", "ov_trust"]] < 0.99).all(axis=None)


def test_trust_is_near_zero_for_an_unrelated_table_and_sums_over_the_vocabulary():
    torch.manual_seed(0)
    real, unrelated = torch.randn(2, 1, 200, 200)
    pattern = causal_softmax(real)
    text = torch.ones(200, dtype=torch.bool)
    assert abs(correlation(attention_sums(pattern, unrelated, text_in_view(text, 200)))) < 0.1
    v, other, outputs = torch.randn(1, 200, 4), torch.randn(1, 200, 4), torch.randn(1, 4, 50)
    a, b = ((pattern @ (x - x.mean(1)) @ outputs).ravel() for x in (v, v + other))
    found = correlation(push_sums(pattern, v, v + other, outputs @ outputs.mT, text))
    assert float(found) == pytest.approx(float(torch.cosine_similarity(a, b, 0)), abs=1e-5)


def test_role_thresholds_are_parameters(scratch):
    run_stages(scratch, ["roles"], {"roles.copying": 0, "roles.suppressing": 0})
    heads = table(scratch, "roles/heads")
    assert heads["role"].tolist() == [
        "copying" if x > 0 else "suppressing" for x in heads["copy_score"]
    ]
    assert heads["evidence"].str.startswith("copy score").all()
