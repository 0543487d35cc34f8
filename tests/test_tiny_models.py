"""The paper's three results, on the models that ship."""

import shutil

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from qkov.analyses.tables.bigrams import agreement_rows
from qkov.circuits.factors import Factors
from qkov.commands.workspace import install
from qkov.models.run.model import Model
from qkov.params.reading import read_yaml
from tests.made_models import ROOT, plain_logits
from tests.projects import by_head, run_stages, table


def state_of(layers):
    return load_file(ROOT / f"models/tiny-{layers}l/model.safetensors")


def test_they_are_small():
    assert sum(file.stat().st_size for file in ROOT.glob("models/tiny-*/*")) < 15e6


def test_zero_layers_learn_the_bigram_statistics(tiny):
    """The counts are from the training text: all that follows twenty common words."""
    counts = pd.read_csv(ROOT / "tests/data/training_bigrams.csv")
    factors = Factors.load(tiny(0) / "data/factor")
    p = torch.tensor(table(tiny(0), "corpus_stats/frequencies")["p"].to_numpy())
    rows = pd.DataFrame(agreement_rows(factors, counts, p))
    assert len(rows) == 20
    assert rows["overlap"].min() > 0.75
    assert rows["unigram_overlap"].max() < 0.6
    assert (rows["table_next"] == rows["corpus_next"]).mean() >= 0.8


def test_a_zero_layer_report_is_the_bigram_section(tiny):
    lines = (tiny(0) / "reports/report.md").read_text("utf-8").splitlines()
    assert [x for x in lines if x.startswith("## ")] == [
        "## Findings",
        "## What was read",
        "## Bigrams",
    ]


def test_one_layer_has_copying_and_positional_heads_and_no_induction(tiny):
    heads = by_head(tiny(1), "roles/heads")
    assert (heads["copy_score"] > 0.9).sum() >= 3
    assert (heads["role"] == "positional").any()
    assert heads["induction"].max() < 0.1


def test_trust_tells_content_heads_from_positional_ones(tiny):
    heads = by_head(tiny(1), "roles/heads")
    content, positional = (
        heads.loc[heads[column].idxmax()] for column in ("copy_score", "near_text")
    )
    assert content["qk_trust"] > 0.7
    assert content["ov_trust"] > 0.9
    assert positional["qk_trust"] < 0.35


@pytest.mark.parametrize(
    ("word", "other"), [(" king", " ship"), (" ship", " law"), (" law", " king")]
)
def test_an_earlier_word_raises_its_own_repetition(tiny, word, other):
    model = Model.load(tiny(1) / "data/factor")
    vocabulary = model.vocabulary
    texts = (f"They spoke of the{one} all night, and in the morning the" for one in (word, other))
    finals = (model([0, *vocabulary.encode(text)])[-1] for text in texts)
    with_it, without = (model.logits(final).softmax(-1) for final in finals)
    token = vocabulary.one(word, "word")
    assert with_it[token] > 2 * without[token]


def test_one_layer_logits_are_the_direct_path_plus_skip_trigram_terms(tiny):
    """Tokens enter only through the tables, and positions only through W_pos."""
    factors, model = (kind.load(tiny(1) / "data/factor") for kind in (Factors, Model))
    w, ids = model.weights, [0, *model.vocabulary.encode("You need to keep this in")]
    recording, positions = model.record(ids, "stream", "pattern"), w.extras["W_pos"][: len(ids)]
    token_scale = model.norm_scale(w.W_E[ids])
    first_scale, last_scale = map(model.norm_scale, (recording.embedding, recording.final))
    total = token_scale * factors.bigram().rows(ids) + (positions + w.b_O[0]) @ w.W_U
    for head, pattern in zip(factors.arch.heads(), recording.pattern[0], strict=True):
        from_tokens = token_scale * factors.ov(head).rows(ids)
        from_positions = positions @ w.W_V[head] @ w.W_O[head] @ w.W_U
        total += pattern @ ((from_tokens + from_positions) / first_scale)
    rebuilt = total / last_scale + w.b_U
    assert torch.allclose(rebuilt.double(), plain_logits(state_of(1), ids), atol=1e-3)


def test_the_two_layer_circuit_is_found_from_weights_and_confirmed_by_ablation(tiny):
    heads, losses = by_head(tiny(2), "induction/heads"), table(tiny(2), "induction/losses").iloc[0]
    best = heads.loc[heads["induction"].idxmax()]
    assert best["induction"] >= 0.5
    assert best["is_candidate"]
    feeder = f"L0H{best['through_head']:.0f}"
    assert by_head(tiny(2), "roles/heads").loc[feeder, "role"] == "previous-token"
    assert losses["second_copy"] < losses["first_copy"] / 3
    assert heads.loc[feeder, "ablated_loss"] > losses["second_copy"] + 2
    assert losses["all_ablated"] > losses["second_copy"] + 2


def test_bigram_agreement_counts_the_output_bias(tiny):
    """The direct path, from the published tensors, beside the corpus's counts."""
    state = {name: tensor.double() for name, tensor in state_of(1).items()}
    followers = table(tiny(1), "corpus_stats/followers")
    rows = table(tiny(1), "tables/bigram_agreement")
    assert len(rows) == 100
    for row in rows.itertuples():
        counts = torch.zeros(4096).double()
        for follower in followers[followers["source_id"] == row.source_id].itertuples():
            counts[follower.token_id] = follower.count
        normed = torch.nn.functional.layer_norm(state["embed.W_E"][row.source_id], [128])
        p = (normed @ state["unembed.W_U"] + state["unembed.b_U"]).softmax(0)
        shared = torch.minimum(p, counts / counts.sum()).sum()
        assert row.overlap == pytest.approx(float(shared), abs=1e-4)


def test_a_head_s_self_shares_have_one_value(tiny):
    shares = ["copy_score", "diagonal_positive", "top1_self", "topk_self"]
    alone = table(tiny(2), "induction/summed_ov").set_index("heads")[shares][:-1]
    assert len(alone) == 3
    expected = by_head(tiny(2), "eigen/heads").loc[alone.index, shares]
    assert alone.to_numpy() == pytest.approx(expected.to_numpy(), abs=1e-6)


def test_init_gives_a_shipped_model_prompts_that_it_can_do(tiny, tmp_path):
    install.create(tmp_path / "work", "models/tiny-1l")
    chosen = read_yaml(tmp_path / "work/params.yaml")
    folder = shutil.copytree(tiny(1), tmp_path / "run")
    run_stages(folder, ["prompts"], {"prompts": chosen["prompts"]})
    step = table(folder, "prompts/skip_trigram").set_index("prompt").loc["comparison"]
    assert step[["source", "dest", "out", "ov_rank"]].tolist() == [" comp", "ar", "ison", 1]
    assert step["probability"] > 0.5 > 0.05 > step["probability_without"]
    assert step["attention"] * step["ov"] / step["final_scale"] == pytest.approx(
        step["push"], rel=0.2
    )
    assert list(chosen["bugs"]["cases"]) == ["comp"]
