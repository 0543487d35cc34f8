"""`predict`, `losses` and `generate` with parts changed, against plain hooks on transformers."""

from contextlib import ExitStack
from shutil import copytree

import numpy as np
import pytest
import torch

from qkov.api import Circuits, QkovError
from qkov.models.run.model import Model
from tests.made_models import VOCAB
from tests.plain_hooks import hooked
from tests.projects import run_stages, table

KINDS = ["gpt2", "gpt_neox", "llama", "mixtral", "qwen3", "gemma2", "olmo2"]
TEXT = "The king saw the ship, and the ship saw"


def their_losses(real, ids):
    log_p = real(torch.tensor([ids])).logits[0, :-1, :VOCAB].log_softmax(-1)
    return -log_p[range(len(ids) - 1), ids[1:]].numpy()


def names_in(family):
    return ["embedding", "L1H2", "MLP0"] + ["MLP0N5"] * (family != "mixtral")


@pytest.mark.slow
@pytest.mark.parametrize("family", KINDS)
def test_a_mean_is_the_corpus_s_and_takes_the_place_of_every_word(made, factored, tmp_path, family):
    model, real = made(family)
    folder = run_stages(
        copytree(factored(family), tmp_path / "p"), ["corpus"], {"corpus.run_tokens": 256}
    )
    windows = table(folder, "corpus_stats/windows").pivot(index="window", columns="position")
    windows = torch.tensor(windows["token_id"].to_numpy(np.int64))
    circuits = Circuits(folder)
    ids = model.vocabulary.prompt(TEXT, 64, "text")
    n_bos = int(family != "qwen3")
    in_text = torch.arange(len(ids))[:, None] >= n_bos
    parts = circuits.explain(ids[:-1], answer=ids[-1]).parts.set_index("component")
    for name in names_in(family):
        seen = []
        with hooked(real, name, lambda output, seen=seen: seen.append(output.clone()) or output):
            real(windows)
        mean = seen[0][:, 1:].mean((0, 1))
        with hooked(real, name, lambda output, mean=mean: torch.where(in_text, mean, output)):
            expected = their_losses(real, ids)
        np.testing.assert_allclose(circuits.losses(ids, {name: "mean"}), expected, atol=2e-4)
        if name != "MLP0N5":  # which need not be among the strongest
            effect = expected[-1] - their_losses(real, ids)[-1]
            assert parts["effect"][name] == pytest.approx(effect, abs=2e-4)


@pytest.mark.parametrize("family", ["gpt2", "llama", "gemma2"])
def test_greedy_text_is_transformers_own_under_the_same_changes(made, factored, family):
    model, real = made(family)
    ids = model.vocabulary.prompt(TEXT, 64, "text")
    written = list(ids)
    with ExitStack() as hooks:
        for name in ("MLP0", "MLP0N5"):
            hooks.enter_context(hooked(real, name, lambda output: 3 * output))
        for _ in range(12):
            written.append(int(real(torch.tensor([written])).logits[0, -1].argmax()))
    expected = model.vocabulary.tokenizer.decode(written[len(ids) :], skip_special_tokens=False)
    assert Circuits(factored(family)).generate(TEXT, 12, {"MLP0": 3, "mlp0n5": 3}) == expected


@pytest.mark.parametrize("how", [0, "mean", "described"])
def test_writing_a_token_at_a_time_is_predicting_again_and_again(tiny, how):
    circuits = Circuits(tiny(2))
    text = "law fire horse stone tree gold law fire"
    change = {"L1H2": how, "L0H1": how}
    written = ""
    for _ in range(4):
        written += circuits.predict(text + written, 1, change)["token"][0]
    assert circuits.generate(text, 4, change) == written


def test_writing_with_a_mean_runs_each_token_once(small, monkeypatch):
    circuits = Circuits(small)
    embedded = []
    embed = Model.embed
    monkeypatch.setattr(
        Model, "embed", lambda *given: embedded.append(np.size(given[1].tolist())) or embed(*given)
    )
    circuits.generate(TEXT, 5, {"L1H2": "mean"})
    assert embedded == [len(circuits.tokens(TEXT)), 1, 1, 1, 1]


def test_a_described_head_reads_no_stream_and_stays_near_the_real_one(tiny):
    circuits = Circuits(tiny(2))
    text = min((tiny(2) / "data/corpus").glob("*.txt")).read_text("utf-8")[:300]
    last_layer = [f"L1H{head}" for head in range(circuits._arch.n_heads)]
    real, described, off = (
        circuits.losses(text, change).mean()
        for change in (None, dict.fromkeys(last_layer, "described"), dict.fromkeys(last_layer, 0))
    )
    assert real != described < off

    def written(change):
        parts = circuits.explain(text, " the", change=change, effects=False).parts
        pushes = parts.set_index("component")["push"]
        return pushes["L1H2"] / pushes["embedding"]  # in which the final norm cancels

    assert written({"L1H2": "described", "L0H1": 0}) == pytest.approx(
        written({"L1H2": "described"}), rel=1e-3
    )
    assert written({"L0H1": 0}) != pytest.approx(written({}), rel=1e-3)


def test_draws_follow_the_probabilities_at_their_temperature(small):
    circuits = Circuits(small)
    likeliest = circuits.predict(TEXT, 600)
    heated = likeliest["probability"] ** (1 / 0.3)
    draws = [circuits.generate(TEXT, 1, temperature=0.3, seed=seed) for seed in range(600)]
    share = draws.count(circuits.generate(TEXT, 1)) / len(draws)
    assert 0.1 < heated[0] / heated.sum() < 0.9
    assert share == pytest.approx(heated[0] / heated.sum(), abs=0.06)  # 3 standard errors


def test_a_seed_fixes_a_draw(small):
    circuits = Circuits(small)
    first, again, other = (circuits.generate(TEXT, 8, temperature=1, seed=s) for s in (1, 1, 2))
    assert first == again != other
    assert circuits.generate(TEXT, 8, temperature=1e-6) == circuits.generate(TEXT, 8)
    assert circuits.generate(TEXT, 0) == ""


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.predict(TEXT, change={"L9H9": 0}), "no L9H9 .*L0H0 to L1H3, MLP0 to MLP1"),
        (lambda c: c.predict(TEXT, change={"head 3": 0}), "'head 3' names no part"),
        (lambda c: c.predict(TEXT, change={"logits": 0}), "no logits"),
        (lambda c: c.predict(TEXT, change={"MLP0": "described"}), 'MLP0 has .* or "mean"'),
        (lambda c: c.predict(TEXT, change={"L0H0": float("nan")}), "L0H0 has nan"),
        (lambda c: c.predict(TEXT, change={"L0H0": "described"}), "dvc repro describe"),
        (lambda c: c.predict(TEXT, change=["L0H0"]), "must be a mapping"),
        (lambda c: c.predict("caf\udce9"), "UTF-8"),
        (lambda c: c.predict(TEXT, k=0), "k is 0"),
        (lambda c: c.generate(TEXT, tokens=60), "context is 64"),
        (lambda c: c.generate(TEXT, temperature=-1), "temperature is -1"),
        (lambda c: c.why(TEXT, "L1H0", source=5, dest=3), "sees only 0 to 3"),
        (lambda c: c.why(TEXT, "L1H0", source=99), "source is 99"),
        (lambda c: c.explain(TEXT, " the", " the cat"), "both begin with"),
    ],
)
def test_mistakes_are_named(factored, call, message):
    with pytest.raises(QkovError, match=message):
        call(Circuits(factored("llama")))
