"""The stages that read factors, against dense products."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from qkov import catalogue
from qkov.analyses.eigen import work as eigen
from qkov.analyses.tables.notable import CopyPatterns
from qkov.circuits.factors import Factors
from qkov.kernels.topk import weighted_top_k
from qkov.store.parquet import read_origin
from tests.made_models import ROOT, legacy_state
from tests.projects import by_head, collect, params_of, run_stages, table
from tools import table_docs


def layer_norm(x):
    return torch.nn.functional.layer_norm(x, x.shape[-1:])


def dense(layer, head, rows=None):
    """QK, OV and bigram, from the unprocessed tensors."""
    w = {name: tensor.double() for name, tensor in legacy_state().items()}
    E = layer_norm(w[rows or "embed.W_E"])
    read = E * w[f"blocks.{layer}.ln1.w"]
    W_Q, W_K, W_V, W_O = (w[f"blocks.{layer}.attn.W_{part}"][head] for part in "QKVO")

    def unembed(x):
        logits = ((x - x.mean(-1, keepdim=True)) * w["ln_final.w"]) @ w["unembed.W_U"]
        return logits - logits.mean(-1, keepdim=True)

    qk = (read @ W_K) @ (read @ W_Q).T / 8**0.5
    return {"qk": qk, "ov": unembed(read @ W_V @ W_O), "bigram": unembed(E)}


def assert_top(rows, matrix):
    k = rows["rank"].max()
    sources, tokens, scores = (
        torch.tensor(rows[c].to_numpy()) for c in ("source_id", "token_id", "score")
    )
    assert rows["rank"].tolist() == list(range(1, k + 1)) * (len(rows) // k)
    assert torch.allclose(scores.double(), matrix[sources, tokens], atol=1e-4)
    assert torch.allclose(scores.double(), matrix[sources[::k]].topk(k).values.ravel(), atol=1e-4)


@pytest.mark.parametrize("stage", ["tables", "examples"])
@pytest.mark.parametrize("side", ["qk", "ov"])
def test_rows_are_the_top_of_the_dense_circuit(small, stage, side):
    heads = table(small, f"{stage}/{side}").groupby(["layer", "head"])
    assert len(heads) == 6
    for head, rows in heads:
        assert_top(rows, dense(*head)[side])


def test_bigram_table_and_labels(small):
    rows = table(small, "tables/bigram")
    assert_top(rows, dense(0, 0)["bigram"])
    labels = table(small, "factor/vocabulary")["token"]
    assert rows["token"].tolist() == labels[rows["token_id"]].tolist()
    p = table(small, "corpus_stats/frequencies")["p"]
    assert set(rows["source_id"]) == set(p.nlargest(200).index)
    assert p.sum() == pytest.approx(1, abs=1e-4)


def test_paper_ranking_and_notable_sources(scratch):
    run_stages(scratch, ["tables"], {"tables.ranking": "paper", "tables.heads": "l1h2"})
    weight = torch.tensor(table(scratch, "corpus_stats/frequencies")["p"].to_numpy()) ** 0.1
    circuits = dense(1, 2)
    qk = circuits["qk"] - circuits["qk"][0]
    qk = torch.where(qk > 0, qk * weight, qk)
    rows = table(scratch, "tables/qk")
    assert_top(rows, qk)
    sources = torch.tensor(rows["source_id"].unique())
    score = (qk.amax(1) * circuits["ov"].amax(1) * weight)[sources]
    expected = sources[score.argsort(descending=True)[:50]]
    assert table(scratch, "tables/skip_trigrams")["source_id"].tolist() == expected.tolist()


@given(st.integers(0, 999), st.integers(1, 30))
def test_weighting_leaves_negative_scores_alone(seed, k):
    torch.manual_seed(seed)
    rows, columns = torch.randint(-3, 4, (9, 3)).float(), torch.randint(-3, 4, (30, 3)).float()
    weights = 2.0 ** -torch.randint(0, 4, (30,))
    product = rows @ columns.T
    expected = torch.where(product > 0, product * weights, product).sort(
        descending=True, stable=True
    )
    scores, ids = weighted_top_k(rows, columns, weights, k)
    assert torch.equal(scores, expected.values[:, :k])
    assert torch.equal(ids, expected.indices[:, :k])


def test_copy_measures(small):
    for row in table(small, "eigen/heads").itertuples():
        ov = dense(row.layer, row.head)["ov"]
        above, below = (ov > ov.diag()[:, None]).sum(1), (ov < ov.diag()[:, None]).sum(1)
        assert row.trace == pytest.approx(float(ov.trace()), abs=0.01)
        assert row.diagonal_sum == pytest.approx(float(ov.trace()), abs=0.01)
        shares = ov.diag() > 0, above == 0, above < 5, below < 5
        found = row.diagonal_positive, row.top1_self, row.topk_self, row.bottomk_self
        assert found == pytest.approx([float(share.double().mean()) for share in shares])


def test_attention_from_positions(small):
    rows = by_head(small, "positional/attention").query("basis == 'weights'").loc["L1H1"]
    expected = dense(1, 1, "pos_embed.W_pos")["qk"][:, 63].softmax(0).flip(0)
    np.testing.assert_allclose(rows["attention"], expected, atol=1e-5)


def test_every_table_says_what_made_it(small):
    files = list((small / "data").rglob("*.parquet"))
    assert len(files) > 20
    for file in files:
        origin = read_origin(file)
        assert (origin["format_version"], origin["model"]["name"]) == (1, "models/small")
    assert read_origin(small / "data/tables/ov.parquet")["params"]["tables"]["top_k"] == 10


@pytest.fixture(scope="module")
def gpt2_patterns(gpt2):
    factors = Factors.load(gpt2 / "data/factor")
    return CopyPatterns(factors.vocabulary, factors.embeddings["normed"].vectors)


@pytest.mark.parametrize(
    ("words", "pattern"),
    [
        ((" two", " One", " two"), "same token"),
        ((" two", " has", " three"), "similar token"),
        ((" Ralph", "R", "alph"), "rest of word"),
        ((" Ralph", "R", "alpha"), "similar to rest"),
        ((" keep", " in", " mind"), None),
        ((" less", " is", " than"), None),
        ((" more", " is", " than"), None),
        ((" season", " the", " finale"), None),
        ((" less", " is", " fewer"), "similar token"),
    ],
)
def test_copy_patterns(gpt2_patterns, words, pattern):
    ids = [gpt2_patterns.vocabulary.one(word, "test") for word in words]
    assert gpt2_patterns.name(*ids) == pattern


def test_the_files_and_the_manual_are_the_declared_tables(small):
    declared = {f"{one.name}.parquet": list(one.columns) for one in catalogue.tables()}
    files = (small / "data").rglob("*.parquet")
    written = {f.relative_to(small / "data").as_posix(): list(pd.read_parquet(f)) for f in files}
    assert written == declared
    page = (ROOT / "docs/tables.md").read_text("utf-8")
    assert page == table_docs.refreshed(page), "run `make docs`"


def test_an_analysis_needs_no_project(small):
    tables = collect(eigen.analyse(Factors.load(small / "data/factor"), params_of("eigen")))
    pd.testing.assert_frame_equal(tables["eigen/heads"], table(small, "eigen/heads"))
