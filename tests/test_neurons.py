"""Neurons' tables on small random models, against plain hooks and dense products."""

import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from qkov.analyses.neurons import maps, rows
from qkov.analyses.neurons.sentence import Reading, Writing, sentence
from qkov.analyses.neurons.strongest import STRIDE, Strongest
from qkov.analyses.neurons.survey import Survey, Text, take_survey
from qkov.analyses.neurons.work import described_text
from qkov.api import Circuits, QkovError
from qkov.circuits.factors import Factors
from qkov.circuits.vocabulary import quote
from qkov.commands.main import main
from qkov.measures.neurons import SURVEY
from tests.made_models import FAMILIES, VOCAB
from tests.plain_hooks import _place_of, seen_at
from tests.projects import run_stages, table

TEXT = "The king rode to the old stone house"
# Whose MLPs only transformers can run.
NO_NEURONS = {"mixtral", "qwen2_moe", "granitemoe", "glm4_moe", "arcee"}


@pytest.mark.parametrize("family", sorted(set(FAMILIES) - NO_NEURONS))
def test_passages_are_a_plain_hook_s_and_top_rows_the_dense_product_s(made, factored, family):
    model, real = made(family)
    factors = Factors.load(factored(family) / "data/factor")
    ids = torch.randint(1, VOCAB, (9, 20), generator=torch.Generator().manual_seed(0))
    survey = take_survey(model, factors, Text(ids, torch.arange(9) > 6), [1], n_passages=2)
    own = survey.layers[1]
    seen = torch.stack([seen_at(real, "neurons1", window) for window in ids.tolist()])[:, 1:]
    by_window = (own.sign * seen).amax(1)
    assert torch.allclose(own.peaks, own.sign[:, None] * by_window.T.topk(2).values, atol=1e-4)
    window, position = own.places[5, 0].tolist()
    assert seen[window, position - 1, 5] == pytest.approx(float(own.peaks[5, 0]), abs=1e-4)
    if model.arch.layers[1].mlp == "gated":
        assert torch.allclose(own.peaks[:, 0].abs(), seen.abs().amax((0, 1)), atol=1e-4)
        assert set(own.sign.tolist()) == {-1, 1}

    # What it writes is the change in transformers' logits, with the final norm's scale undone.
    tables = rows.NeuronTables(model, factors, survey)
    written = tables.writes(1, slice(None), 3)
    down, *_ = _place_of(real, "neurons1")
    basis = torch.eye(seen.shape[-1])
    vectors = down(basis) - down(0 * basis)
    if model.arch.norm_after:
        vectors = vectors * model.mlps.tensors["1.gain_after"]
    dense = model.without_mean(vectors) @ model.weights.W_U.float()
    assert torch.allclose(written.scores[:, 0], dense.topk(3).values, atol=1e-4)
    assert torch.equal(written.ids[:, 1], dense.topk(3, largest=False).indices)

    # A table's entry is what its token adds to the input that the fitted activation comes from.
    (name, _), top = next(iter(tables.reads(1, slice(None), 3).items()))
    inputs = model.mlps._with_gain(1, (factors.E(1).vectors - own.centre) @ own.maps[0])
    entries = model.mlps._linear(1, name, inputs) - model.mlps._linear(
        1, name, model.mlps._with_gain(1, 0 * inputs)
    )
    assert torch.allclose(top.scores, entries[survey.common].T.topk(3).values, atol=1e-3)
    assert torch.allclose(entries.T.gather(1, top.ids), top.scores, atol=1e-3)


@given(st.integers(0, 99), st.booleans())
def test_places_gathered_in_batches_are_those_of_the_whole_text(seed, is_gated):
    generator = torch.Generator().manual_seed(seed)
    values = torch.randn(7, 60, 3, generator=generator)
    is_text = torch.rand(7, 60, generator=generator) < 0.9
    strongest = Strongest(3, is_gated, n_passages=2, n_tokens=7 * 60)
    for windows in torch.arange(7).split(3):
        strongest.add(values[windows], is_text[windows], windows)
    found = strongest.columns()
    for neuron, sign in enumerate(found["sign"]):
        own = sign * values[..., neuron]
        assert found["frequency"][neuron] == (own[is_text] > 0.3).float().mean()
        sampled = own[:, ::STRIDE][is_text[:, ::STRIDE]]
        assert sign * found["high"][neuron] == np.quantile(sampled, 0.99, method="inverted_cdf")
        window, position = found["places"][neuron, 0].tolist()
        assert own[window, position] == own[is_text].max()
        around = [
            float(values[window, at, neuron]) if 0 <= at < 60 and is_text[window, at] else 0
            for at in range(position - 9, position + 3)
        ]
        assert found["around"][neuron, 0].tolist() == around


def test_the_fit_finds_maps_that_an_input_was_made_with():
    generator = torch.Generator().manual_seed(0)
    E, true = torch.randn(50, 4, generator=generator), torch.randn(3, 4, 4, generator=generator)
    ids = torch.randint(50, (200, 30), generator=generator)
    is_text = (torch.arange(30) > 0).expand(200, 30)
    embedded = E[ids] * is_text[..., None]
    inputs = torch.stack(
        [
            3
            + embedded[:, at] @ true[0]
            + embedded[:, at - 1] @ true[1]
            + sum(0.8 ** (back - 2) * embedded[:, at - back] @ true[2] for back in range(2, at + 1))
            for at in range(1, 30)
        ],
        dim=1,
    )
    sums = maps.Sums(4, [0])
    for part in torch.arange(200).split(64):
        sums.add(
            maps.features(E, torch.zeros(4), ids[part], is_text[part]),
            {0: inputs[part].flatten(0, 1)},
        )
    mean, found = sums.fitted()[0]
    assert torch.allclose(found, true, atol=0.01) and torch.allclose(
        mean, torch.tensor(3.0), atol=0.01
    )


@pytest.fixture(scope="module")
def project(with_neurons):
    return with_neurons, Circuits(with_neurons)


def test_trust_is_the_correlation_on_held_out_text(with_neurons, made):
    model, real = made("gpt2")
    own = Survey.load(with_neurons / SURVEY).layers[1]
    text = described_text(table(with_neurons, "describe/windows"))
    ids = text.ids[text.is_held_out]
    E = Factors.load(with_neurons / "data/factor").E(1).vectors
    features = maps.features(E, own.centre, ids, (torch.arange(ids.shape[1]) > 0).expand_as(ids))
    fitted = model.mlps.activations(1, own.mean + features @ own.maps.flatten(0, 1))
    seen = torch.cat([seen_at(real, "neurons1", window)[1:] for window in ids.tolist()])
    expected = [np.corrcoef(one, other)[0, 1] for one, other in zip(fitted.T, seen.T, strict=True)]
    stored = table(with_neurons, "neurons/neurons").query("layer == 1")["trust"]
    assert stored.tolist() == pytest.approx(expected, abs=1e-3)
    layers = table(with_neurons, "neurons/layers").set_index("layer")
    assert layers["trusted"][1] == pytest.approx(np.mean(np.array(expected) >= 0.5))


def test_python_gives_the_stage_s_rows_by_the_dense_product(project):
    folder, circuits = project
    assert len(table(folder, "neurons/neurons").query("layer == 1")) > rows.FEW
    neuron = circuits.neuron("mlp1n7")
    for name in ("reads", "writes", "passages"):
        stored = table(folder, f"neurons/{name}").query("layer == 1 and neuron == 7")
        ours = getattr(neuron, name).drop(columns=["text", "around"], errors="ignore")
        pd.testing.assert_frame_equal(
            ours, stored[ours.columns].reset_index(drop=True), atol=1e-4, check_dtype=False
        )
    assert neuron.sentence in repr(neuron) and "<table" in neuron._repr_html_()


def test_activations_triggers_and_searches_are_those_of_plain_hooks(project, made):
    folder, circuits = project
    model, real = made("gpt2")
    ids_of = lambda text: model.vocabulary.prompt(text, 64, "")  # noqa: E731
    neuron = circuits.neuron("MLP1N7")
    assert neuron.on(TEXT).tolist() == pytest.approx(
        seen_at(real, "MLP1N7", ids_of(TEXT))[:, 0], abs=1e-4
    )

    triggers = neuron.triggers()
    assert triggers["fires"].is_monotonic_decreasing
    windows = Survey.load(folder / SURVEY).ids
    others = [one for one in range(len(windows)) if one not in set(neuron.passages["window"])]
    contexts = windows[
        [others[round(at)] for at in np.linspace(0, len(others) - 1, 5)], :24
    ].tolist()
    high = table(folder, "neurons/neurons").query("layer == 1 and neuron == 7")["high"].item()
    for trigger in triggers.iloc[[0, -1]].itertuples():
        median = np.median(
            [seen_at(real, "MLP1N7", [*one, *trigger.token_ids])[-1] for one in contexts]
        )
        assert trigger.activation == pytest.approx(median, abs=1e-4)
        assert trigger.fires == (median > max(0.3, high))

    on, off = ["the king", "a stone house"], ["the old"]
    last = {
        text: torch.cat([seen_at(real, f"neurons{layer}", ids_of(text))[-1] for layer in (0, 1)])
        for text in on + off
    }
    margins = torch.minimum(*map(last.get, on)) - last[off[0]]
    assert circuits.neurons(on=on, off=off, k=4)["margin"].tolist() == pytest.approx(
        margins.topk(4).values, abs=1e-4
    )
    for way, rank in (("raising", 1), ("lowering", -1)):
        entries = table(folder, "neurons/writes").query(f"rank == {rank}")
        best = entries.loc[entries["score"].abs().idxmax()]
        found = circuits.neurons(**{way: int(best["token_id"])}).iloc[0]
        assert found[["layer", "neuron", "weight"]].tolist() == pytest.approx(
            best[["layer", "neuron", "score"]].tolist(), abs=1e-4
        )


def test_an_explanation_says_what_each_neuron_responds_to(project):
    folder, circuits = project
    stored = table(folder, "neurons/neurons").set_index(["layer", "neuron"])["responds_to"]
    parts = circuits.explain(TEXT, trace=False).parts
    assert parts.query("kind != 'neuron'")["responds_to"].isna().all()
    for part in parts.query("kind == 'neuron'").itertuples():
        assert part.responds_to == stored[tuple(map(int, part.component[3:].split("N")))]


def test_the_words_that_a_neuron_is_said_to_fire_on_are_those_of_its_passages(project):
    folder, _ = project
    said = table(folder, "neurons/neurons").set_index(["layer", "neuron"])["responds_to"]
    strongest = table(folder, "neurons/passages").query("rank == 1")
    tokens = strongest.merge(table(folder, "describe/windows"), on=["window", "position"])
    labels = Factors.load(folder / "data/factor").vocabulary.labels
    quoted = [
        (said[row.layer, row.neuron], quote(labels[row.token_id]))
        for row in tokens.itertuples()
        if said[row.layer, row.neuron].startswith("fired most on")
    ]
    assert quoted
    assert all(words.startswith(f"fired most on {token}") for words, token in quoted)


def test_a_sentence_says_only_what_the_numbers_allow():
    places = [[" New", " York"], [" new", "York"], [" New", " Delhi"]]

    def reading_with(*shares):
        return Reading(
            0.8, dict(zip(["token", "previous", "earlier"], shares, strict=True)), places
        )

    reading, silent = reading_with(0.9, 0.1, 0), Writing([], [], np.nan, np.nan)
    assert sentence(reading, silent._replace(raises=[" City"])) == (
        'It fired most on " York" and " Delhi". It raises " City".'
    )
    assert 'at the end of " New York", ' in sentence(reading_with(0.6, 0.3, 0.1), silent)
    assert 'just after " New", helped by' in sentence(reading_with(0.1, 0.6, 0.3), silent)
    assert sentence(reading._replace(trust=0.49), silent).startswith("No table describes it")
    assert "never fired" in sentence(reading._replace(places=[]), silent)
    assert "less sure" in sentence(reading, Writing([], [], 0.5, 0.9))
    assert "sure" not in sentence(reading, Writing([], [], 0.5, 0.3))


def test_a_layer_that_the_stage_left_out_is_surveyed_when_it_is_asked_for(with_neurons, tmp_path):
    folder = shutil.copytree(with_neurons, tmp_path / "one")
    run_stages(folder, ["neurons", "report"], {"neurons.layers": 1})
    assert table(folder, "neurons/layers")["layer"].tolist() == [0]
    assert "Only 1 of the 2 MLPs" in (folder / "reports/report.md").read_text("utf-8")
    assert len(Circuits(folder).neuron("MLP1N7").passages) == 5


def test_a_model_with_no_neurons_skips_the_stage_in_one_line(scratch, capsys):
    run_stages(scratch, ["neurons"])
    assert capsys.readouterr().err == "This model has no neurons to describe.\n"
    assert "euron" not in (scratch / "reports/report.md").read_text("utf-8")
    with pytest.raises(QkovError, match="has no neurons"):
        Circuits(scratch).neurons(raising=" the")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.neuron("L0H1"), "names no neuron"),
        (lambda c: c.neuron("MLP0N9999"), "has no MLP0N9999"),
        (lambda c: c.neurons(), "Give one of"),
        (lambda c: c.neurons(raising=" the", off=["a"]), "goes with on"),
        (lambda c: c.neurons(raising="xyzzy"), "raising: .* tokens in this model"),
    ],
)
def test_mistakes_are_named(project, call, message):
    with pytest.raises(QkovError, match=message):
        call(project[1])


def test_the_command_asks_about_a_neuron_or_a_token(project, monkeypatch, capsys):
    folder, circuits = project
    monkeypatch.chdir(folder)

    def query(*arguments):
        monkeypatch.setattr(sys, "argv", ["qkov", "query", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        assert not stop.value.code
        return capsys.readouterr().out

    printed = query("--neuron", "MLP1N7")
    assert repr(circuits.neuron("MLP1N7")) in printed and "Triggers" in printed
    assert len(json.loads(query("--neuron", "MLP1N7", "--json"))) == 50
    assert circuits.neurons(raising=" the")["component"][0] in query("--raising", " the")
    lowering = json.loads(query("--raising", " the", "--negative", "--json", "-k", "2"))
    assert [row["component"] for row in lowering] == circuits.neurons(lowering=" the", k=2)[
        "component"
    ].tolist()
