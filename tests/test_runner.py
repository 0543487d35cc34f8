"""The runner, against transformers and against itself."""

import pytest
import torch

from qkov.models.run.model import SITES, Model
from tests.made_models import FAMILIES, VOCAB, write_huggingface
from tests.test_other_models import factor, published

IDS = torch.randint(VOCAB, (3, 60), generator=torch.Generator().manual_seed(0))


def made(folder, family):
    files = write_huggingface(folder / "m", family, **FAMILIES[family])
    return Model.load(factor(folder, files) / "data/factor"), published(files)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_batch_longer_than_any_window_gives_transformers_logits(tmp_path, family):
    model, real = made(tmp_path, family)
    expected = real(IDS).logits[..., :VOCAB].log_softmax(-1)
    for hooks in ({}, {"pattern": lambda *_: None}):
        found = model.logits(model(IDS, **hooks)).log_softmax(-1)
        assert torch.allclose(found, expected, atol=2e-4)


def test_hooks_read_and_replace_and_a_run_starts_at_any_layer(tmp_path):
    model, _ = made(tmp_path, "llama")
    one, other = (model.trace(ids, *SITES) for ids in IDS[:2])

    def run_with(*sites):
        swaps = {site: lambda layer, _, site=site: other[site][layer] for site in sites}
        return model(IDS[0], **swaps)

    assert torch.allclose(model.resume(1, one["stream"][1]), one["stream"][2], atol=1e-5)
    assert torch.allclose(run_with("query", "key"), run_with("pattern"), atol=1e-5)
    assert torch.allclose(run_with("pattern", "value"), run_with("output"), atol=1e-5)
    moved = other["stream"][-1] - other["stream"][0] + one["stream"][0]
    assert torch.allclose(run_with("output", "mlp"), moved, atol=1e-5)
    assert list(model.trace(IDS, "key")) == ["stream", "key"]
