"""The runner, against transformers and against itself."""

import pytest
import torch

from qkov.circuits import arrays
from qkov.circuits.components import End, Head, Mlp, Neuron, parse_component
from qkov.engine.edits import locate
from qkov.models.run.cache import GrowingCache, KVCache
from qkov.models.run.hooks import HOOK_SITES
from qkov.runtime.errors import QkovError
from tests.made_models import FAMILIES, VOCAB

IDS = torch.randint(VOCAB, (3, 60), generator=torch.Generator().manual_seed(0))


def log_p(model, final):
    return model.logits(final).log_softmax(-1)


def their_log_p(real):
    return real(IDS).logits[..., :VOCAB].log_softmax(-1)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_batch_longer_than_any_window_gives_transformers_logits(made, family):
    model, real = made(family)
    for hooks in ({}, {"pattern": lambda *_: None}):
        assert torch.allclose(log_p(model, model(IDS, **hooks)), their_log_p(real), atol=2e-4)


@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "gemma2"])
def test_the_routine_for_large_products_gives_them_too(made, family, monkeypatch):
    monkeypatch.setattr(arrays, "LEAST_MULTIPLIES", 0)
    model, real = made(family)
    assert torch.allclose(log_p(model, model(IDS)), their_log_p(real), atol=2e-4)


def test_hooks_read_and_replace_and_a_run_starts_at_any_layer(made):
    model, _ = made("llama")
    one = model.record(IDS[0], *HOOK_SITES)
    other = model.record(IDS[1], *HOOK_SITES)

    def run_with(*sites):
        swaps = {site: lambda layer, _, site=site: other.at(site)[layer] for site in sites}
        return model(IDS[0], **swaps)

    assert torch.allclose(model.run_from(1, one.stream[1]), one.final, atol=1e-5)
    assert torch.allclose(run_with("query", "key"), run_with("pattern"), atol=1e-5)
    assert torch.allclose(run_with("pattern", "value"), run_with("output"), atol=1e-5)
    assert torch.allclose(run_with("neurons"), run_with("mlp"), atol=1e-5)
    moved = other.final - other.embedding + one.embedding
    assert torch.allclose(run_with("output", "mlp"), moved, atol=1e-5)


def test_a_recording_s_fields_mean_the_same_whatever_is_asked_for(made):
    model, _ = made("llama")
    few = model.record(IDS, "key")
    many = model.record(IDS, "stream", "key")
    assert (len(few.key), len(few.stream), len(many.stream)) == (2, 0, 2)
    assert torch.equal(few.embedding, many.stream[0])
    assert torch.equal(few.final, model(IDS))


@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "gpt_neo", "qwen3", "gemma2"])
def test_runs_against_a_cache_give_transformers_logits(made, family):
    model, real = made(family)
    expected = their_log_p(real)
    growing = GrowingCache.empty(model.arch, *IDS.shape)
    for positions in torch.arange(60).split([20, 1, 1, 38]):
        final = model.run_from(0, model.embed(IDS[:, positions], positions), positions, growing)
        assert torch.allclose(log_p(model, final), expected[:, positions], atol=2e-4)

    # Each row has its own positions, and the stored text has other tokens there.
    positions = torch.tensor([[10], [30], [56]]) + torch.arange(4)
    other = model.record(IDS.scatter(1, positions, 7), "key", "value")
    stored = [key.clone() for key in other.key]
    embedding = model.embed(IDS.gather(1, positions), positions)
    final = model.run_from(0, embedding, positions, KVCache(other.key, other.value))
    there = expected.take_along_dim(positions[..., None], dim=1)
    assert torch.allclose(log_p(model, final), there, atol=2e-4)
    assert all(map(torch.equal, stored, other.key))


@pytest.mark.parametrize(
    ("family", "name"),
    [("llama", "L2H0"), ("llama", "L0H4"), ("llama", "MLP0N48"), ("mixtral", "MLP0N0")],
)
def test_a_component_that_the_model_lacks_is_named(made, family, name):
    with pytest.raises(QkovError, match=f"has no {name} .*L0H0 to L1H3"):
        locate(made(family)[0], parse_component(name))


def test_components_are_written_as_they_are_read():
    components = [End.EMBEDDING, Head(10, 7), Mlp(10), Neuron(10, 7), End.LOGITS]
    names = ["embedding", "L10H7", "MLP10", "MLP10N7", "logits"]
    assert list(map(str, components)) == names
    assert [parse_component(f" {name.swapcase()}") for name in names] == components
    assert len(set(components)) == 5
    assert not any(map(parse_component, ["MLP", "MLP1N", "L1", "N3", "MLP-1", "L1H1N1"]))
