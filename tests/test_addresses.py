"""Values out of a run and into it, at every kind of address, against hooks on transformers."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from qkov.api import Add, Circuits, QkovError, Set
from qkov.circuits.components import Neuron
from qkov.engine.address import parse_address
from qkov.engine.baselines import taken_from
from qkov.engine.edits import OUTPUT_SITES, Edit, editing, locate
from qkov.engine.effects import Experiment, estimated, measured
from qkov.engine.metrics import Activation, Loss
from qkov.engine.run import ModelRun
from tests.made_models import FAMILIES, VOCAB
from tests.plain_hooks import all_hooked, hooked, seen_at

IDS = [0, 17, 300, 41, 9, 77, 120, 5, 33]
OTHER_IDS = [0, 18, 200, 41, 90, 7, 12, 50, 3]
WIDE = ["embedding", "resid1", "resid2", "MLP0", "MLP1"]


def names_in(model):
    neurons = ["MLP0N5", "neurons0"] if model.mlps.n_neurons(0) else []
    return [*WIDE, "L0H1", "L1H2", *neurons]


def their_value(model, real, name, ids):
    value = seen_at(real, name, ids)
    if name in WIDE and model.arch.norm == "layer":
        return value - value.mean(-1, keepdim=True)
    return value[:, 0] if name == "MLP0N5" else value


def their_losses(real, ids):
    log_p = real(torch.tensor([ids])).logits[0, :-1, :VOCAB].log_softmax(-1)
    return -log_p[range(len(ids) - 1), ids[1:]].numpy()


def at(positions, change):
    def change_there(value):
        value[..., positions, :] = change(value[..., positions, :])
        return value

    return change_there


@pytest.mark.parametrize("family", FAMILIES)
def test_every_kind_of_address_comes_out_as_a_plain_hook_sees_it(made, factored, family):
    model, real = made(family)
    circuits = Circuits(factored(family))
    names = names_in(model)
    kept = circuits.run(IDS, keep=[*names, "L1H2@-2", "logits"])
    everything = circuits.run(IDS)
    for name in names:
        expected = their_value(model, real, name, IDS)
        np.testing.assert_allclose(kept[name], expected, atol=1e-4, err_msg=name)
        np.testing.assert_allclose(everything[f"{name}@2:4"], expected[2:4], atol=1e-4)
    np.testing.assert_array_equal(kept["L1H2@-2"], kept["L1H2"][-2:-1])
    logits = real(torch.tensor([IDS])).logits[0, :, :VOCAB]
    np.testing.assert_allclose(kept["logits"], logits - logits.mean(-1, keepdim=True), atol=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_kind_of_address_goes_in_as_by_a_plain_hook(made, factored, family):
    model, real = made(family)
    circuits = Circuits(factored(family))
    unchanged = their_losses(real, IDS)
    for name in names_in(model):
        other = 2 * their_value(model, real, name, OTHER_IDS) + 0.5  # a ReLU's may be all 0
        wide = other.reshape(len(IDS), -1)
        cases = {
            name: (-2, lambda value: -2 * value),
            f"{name}@3": (Set(other[6].numpy()), at(3, lambda _, wide=wide: wide[6])),
            f"{name}@2:5": (Add(other[:3]), at(slice(2, 5), wide[:3].add)),
            f"{name}@-5:": (lambda own: own.flip(0), at(slice(-5, None), lambda own: own.flip(-2))),
        }
        for address, (how, their_change) in cases.items():
            with hooked(real, name, their_change):
                expected = their_losses(real, IDS)
            found = circuits.losses(IDS, {address: how})
            np.testing.assert_allclose(found, expected, atol=1e-4, err_msg=address)
            assert abs(expected - unchanged).max() > 3e-4, address


@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "gemma2"])
def test_a_changed_run_s_pushes_and_scores_still_sum_to_its_own(made, factored, family):
    model, real = made(family)
    circuits = Circuits(factored(family))
    vector = torch.linspace(-1, 1, model.arch.d_model)
    change = {"L0H1": 0, "L1H2": 3, "L1H0@-1": Set(0.5), "resid1": Add(vector), "MLP1": 0}
    change |= {"resid2@-1": Add(vector.flip(0))}
    theirs = {"L0H1": torch.zeros_like, "L1H2": lambda own: 3 * own, "resid1": vector.add}
    theirs |= {"L1H0": at(-1, lambda _: 0.5), "MLP1": torch.zeros_like}
    theirs |= {"resid2": at(-1, vector.flip(0).add)}
    explanation = circuits.explain(IDS, 7, 8, change)
    pushes = explanation.parts.set_index("component")["push"]
    with all_hooked(real, theirs):
        logits = real(torch.tensor([IDS])).logits[0, -1].double()
    if cap := model.arch.logit_cap:
        logits = cap * (logits / cap).atanh()
    whole = explanation.parts.query("kind != 'neuron'")
    assert whole["push"].sum() == pytest.approx(float(logits[7] - logits[8]), abs=1e-3)
    assert pushes[["L0H1", "MLP1"]].tolist() == pytest.approx([0, 0], abs=1e-6)
    assert (pushes[["resid1", "resid2"]].abs() > 1e-3).all()
    assert not pushes.filter(like="MLP1N").any()
    why = circuits.why(IDS, "L1H3", 2, 1, change=change)
    sums = why.groupby("side")["score"].sum().tolist()
    assert sums == pytest.approx([why.attrs["score"]] * 2, abs=1e-4)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_positions_in_generate_are_the_prompt_s_and_none_means_new_tokens_too(
    made, factored, family
):
    model, real = made(family)
    vector = torch.linspace(-3, 3, model.arch.d_model)
    written = list(IDS)
    with all_hooked(real, {"resid1": at(len(IDS) - 1, vector.add), "MLP0N5": lambda _: 5}):
        for _ in range(8):
            written.append(int(real(torch.tensor([written])).logits[0, -1].argmax()))
    found = Circuits(factored(family)).generate(
        IDS, 8, {"resid1@-1": Add(vector), "MLP0N5": Set(5)}
    )
    assert found == model.vocabulary.continuation(IDS, written[len(IDS) :])


def test_a_list_of_texts_gives_what_each_gives_alone_in_batches_of_bounded_size(
    factored, monkeypatch
):
    circuits = Circuits(factored("gpt2"))
    texts = [IDS, IDS[:4], OTHER_IDS, "The king", OTHER_IDS[:4], OTHER_IDS[::-1]]
    change = {"L0H1@-1": 0, "MLP0": lambda own: np.sin(own.numpy())}
    sizes = []
    monkeypatch.setattr("qkov.api.predicting.BATCH_TOKENS", 2 * len(IDS))
    monkeypatch.setattr(
        ModelRun,
        "embedding",
        property(
            lambda run: sizes.append(run.ids.shape) or run.model.embed(run.ids, run.positions)
        ),
    )
    kept = circuits.run(texts, "resid2@-1", change)
    assert (2, len(IDS)) in sizes and max(size.numel() for size in sizes) == 2 * len(IDS)
    together = zip(
        kept,
        circuits.predict(texts, 3, change),
        circuits.losses(texts, change),
        circuits.generate(texts, 3, change, temperature=1),
        strict=True,
    )
    for text, (values, likeliest, losses, more) in zip(texts, together, strict=True):
        alone = circuits.run(text, "resid2", change)
        assert values.tokens == circuits.tokens(text)
        np.testing.assert_allclose(values["resid2@-1"], alone["resid2@-1"], atol=1e-5)
        assert likeliest["token"].tolist() == circuits.predict(text, 3, change)["token"].tolist()
        np.testing.assert_allclose(losses, circuits.losses(text, change), atol=1e-5)
        assert more == circuits.generate(text, 3, change, temperature=1)


def test_ids_run_as_they_are_and_a_text_gets_bos_unless_that_is_turned_off(made, factored):
    model, real = made("llama")
    ids = model.vocabulary.encode("The king saw")
    circuits = Circuits(factored("llama"))
    np.testing.assert_allclose(circuits.losses(ids), their_losses(real, ids), atol=1e-4)
    assert circuits.tokens("The king saw") == circuits.tokens([0, *ids])
    without = Circuits.from_model(factored("llama") / "m", bos=False)
    assert without.tokens("The king saw") == circuits.tokens(ids)


@given(st.integers(0, 10**6), st.integers(1, 5))
def test_trials_that_join_at_their_own_layers_equal_whole_runs(made, seed, together):
    model, _ = made("gpt2")
    random = np.random.default_rng(seed)
    names = [*names_in(model), "L0H0", "MLP1N3"]

    def edits(count):
        parts = [parse_address(name, "").component for name in random.choice(names, count)]
        return [Edit(locate(model, part), lambda own: own.flip(-2) + 0.1) for part in parts]

    ids = torch.tensor([IDS, OTHER_IDS])
    run = ModelRun(model, ids, edits=edits(random.integers(3)))
    trials = [edits(random.integers(1, 3)) for _ in range(4)]
    metric = Loss(model, ids)
    whole = [metric(model(ids, **editing([*run.edits, *trial]))) for trial in trials]
    assert torch.allclose(run.trials(trials, metric, together), torch.stack(whole), atol=1e-5)


def test_a_neuron_s_activation_serves_as_a_metric(made):
    model, real = made("llama")
    run = ModelRun(model, torch.tensor([IDS]), OUTPUT_SITES)
    other = ModelRun(model, torch.tensor([OTHER_IDS]), OUTPUT_SITES)
    metric = Activation(locate(model, Neuron(1, 3)).at([len(IDS) - 1]))
    experiment = Experiment(run, lambda part: taken_from(other, part), metric)
    before, after = (parse_address(name, "").component for name in ("L0H1", "MLP1"))
    in_other = seen_at(real, "L0H1", OTHER_IDS)
    with hooked(real, "L0H1", lambda _: in_other):
        patched = seen_at(real, "MLP1N3", IDS)[-1]
    effects = measured([experiment], [before, after])
    expected = float(patched - seen_at(real, "MLP1N3", IDS)[-1])
    assert [effects[before].effect, effects[after].effect] == pytest.approx([expected, 0], abs=1e-5)
    estimates = estimated([experiment], [before, after])
    assert estimates[before].effect * expected > 0 == estimates[after].effect


@given(
    st.none() | st.integers(-9, 9),
    st.none() | st.integers(-9, 9),
    st.sampled_from([None, -2, 1, 3]),
)
def test_positions_are_a_python_slice(start, stop, step):
    bounds = ":".join("" if bound is None else str(bound) for bound in (start, stop, step))
    address = parse_address(f"resid3@{bounds}", "keep")
    assert parse_address(str(address), "keep") == address
    if expected := list(range(6))[start:stop:step]:
        assert address.indices(6, "keep") == expected
    else:
        with pytest.raises(QkovError, match="has 0 to 5"):
            address.indices(6, "keep")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"L1H2@9": 0}, "L1H2@9 names no position .* 0 to 8, or -9 to -1"),
        ({"L1H2@last": 0}, "as L1H2@3 or L1H2@-1"),
        ({"resid3": 0}, "resid0 to resid2"),
        ({"L1H2@2:4": Set(np.ones(32))}, r"takes 8 numbers .* shape \[2, 8\] .* shape \[32\]"),
        ({"MLP0N5": Add([1, 2])}, r"one number .* shape \[9\]"),
        ({"L1H2": np.ones(8)}, r"Set\(value\)"),
        ({"MLP0": lambda own: own[:, :3]}, r"its function's result has the shape \[9, 3\]"),
        ({"MLP0": lambda own: None}, "what MLP0's function returns must be"),
        ({"L1H2": 0, "L1H2@-1": 2}, "position 8 is changed twice"),
        ({"embedding": 0, "resid0": 2}, "changed twice"),
    ],
)
def test_a_wrong_shape_position_or_name_is_told_the_right_one(factored, change, message):
    with pytest.raises(QkovError, match=message):
        Circuits(factored("llama")).predict(IDS, change=change)


def test_what_was_not_kept_is_named(factored):
    kept = Circuits(factored("llama")).run(IDS, "resid1@-1")
    assert list(kept) == ["resid1@-1"] and "resid1" not in kept
    with pytest.raises(QkovError, match=r"resid1 was not kept\. This run has resid1@-1"):
        kept["resid1"]
    with pytest.raises(QkovError, match="finite"):
        Set([1, float("nan")])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.run({"input_ids": IDS}), "text is a dict"),
        (lambda model: model.predict(pd.DataFrame({"text": ["a"]})), "table's column"),
        (lambda model: model.tokens(b"a"), "decoded bytes"),
        (lambda model: model.run(IDS, keep=8), "keep"),
        (lambda model: model.patch(5), "rows is 5"),
        (lambda model: model.losses(IDS, {"resid1": Add(1e20)}), "resid1 would pass 1e"),
        (lambda model: model.generate(IDS, 2, {"MLP0N5": Set(range(9))}), "MLP0N5@: for the"),
    ],
)
def test_what_would_run_as_something_else_is_refused(factored, call, message):
    with pytest.raises(QkovError, match=message):
        call(Circuits(factored("llama")))


def test_a_neuron_s_change_comes_after_its_layer_s_in_any_order(factored):
    model = Circuits(factored("llama"))
    values = Set([torch.tensor(3.0, requires_grad=True)] * len(IDS))
    first = model.run(IDS, "neurons0", {"MLP0N5": values, "neurons0": 0})
    assert first == model.run(IDS, "neurons0", {"neurons0": 0, "MLP0N5": values})
    assert first != model.run(IDS, "neurons0")
    assert first["MLP0N5"].tolist() == first["neurons0"].sum(1).tolist() == [3] * len(IDS)
