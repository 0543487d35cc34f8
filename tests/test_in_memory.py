"""`from_model` on a model in memory."""

import copy
import gc

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer
from transformer_lens.model_bridge import TransformerBridge
from transformers import AutoModelForCausalLM

from qkov.api import Circuits, QkovError
from qkov.models.load import legacy
from tests.made_models import VOCAB, legacy_state, plain_logits, write_legacy
from tests.test_other_models import published

pytestmark = pytest.mark.slow
IDS = [0, 5, 60, 7, 80, 9, 100]


def assert_same_losses(circuits, logits):
    expected = -logits[:-1, : circuits._arch.vocab].log_softmax(-1)[range(len(IDS) - 1), IDS[1:]]
    np.testing.assert_allclose(circuits.losses(IDS), expected.detach(), atol=1e-3)


def snapshot(model):
    tensors = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    flags = [(one.training, len(one._forward_hooks)) for one in model.modules()]
    return tensors, flags, [weight.requires_grad for weight in model.parameters()]


def assert_as_it_was(model, before):
    tensors, *others = snapshot(model)
    torch.testing.assert_close(tensors, before[0], rtol=0, atol=0)
    assert others == list(before[1:])


@pytest.mark.parametrize("family", ["gpt2", "mixtral"])
def test_a_transformers_model_is_read_as_it_is_now_and_left_so(factored, family):
    model = published(factored(family) / "m")
    model.get_output_embeddings().weight *= 1.5  # so that its files would give other answers
    logits = model(torch.tensor([IDS])).logits[0]
    model.train().requires_grad_()
    model.config.architectures = None
    before = snapshot(model)
    config = model.config.to_dict()
    circuits = Circuits.from_model(model)
    assert_as_it_was(model, before)
    assert model.config.to_dict() == config

    with torch.no_grad():
        model.get_input_embeddings().weight *= 0
    assert_same_losses(circuits, logits)
    assert circuits.model == "m, in memory"
    folder = circuits._opened.project
    del circuits
    gc.collect()
    assert not folder.exists()


def test_a_model_built_from_a_config_needs_a_tokenizer(factored):
    files = factored("llama") / "m"
    config = copy.deepcopy(published(files).config)
    config.name_or_path = ""
    model = AutoModelForCausalLM.from_config(config).eval()
    with pytest.raises(QkovError, match="tokenizer="):
        Circuits.from_model(model)
    circuits = Circuits.from_model(
        model, tokenizer=Tokenizer.from_file(str(files / "tokenizer.json"))
    )
    assert circuits.predict("the")["probability"].is_monotonic_decreasing
    with pytest.raises(QkovError, match="given a Linear"):
        Circuits.from_model(torch.nn.Linear(2, 2))


@pytest.mark.parametrize(
    ("family", "is_folded"), [("gpt2", True), ("gpt_neox", False), ("llama", True)]
)
def test_a_bridge_is_read_with_its_own_edits(factored, family, is_folded):
    bridge = TransformerBridge.boot_transformers(
        str(factored(family) / "m"), device="cpu", dtype=torch.float32
    )
    if is_folded:
        bridge.enable_compatibility_mode(disable_warnings=True)
    with torch.no_grad():
        bridge.blocks[1].attn.q.original_component.weight *= 2
    logits = bridge.eval()(torch.tensor([IDS]))[0]
    before = snapshot(bridge.train())
    assert_same_losses(Circuits.from_model(bridge), logits)
    assert_as_it_was(bridge, before)

    if family == "llama":
        bridge.add_hook("blocks.0.hook_mlp_out", lambda output, hook: 0 * output)
        with pytest.raises(QkovError, match="Remove any hooks"):
            Circuits.from_model(bridge)


def test_so_is_an_attention_only_model_built_in_transformer_lens(tmp_path):
    sizes = legacy.Sizes(n_layers=2, n_heads=3, d_model=24, d_head=8, n_ctx=64, d_vocab=VOCAB)
    state = {
        name: tensor
        for name, tensor in legacy_state().items()
        if not name.endswith(("mask", "IGNORE"))
    }
    bridge = legacy._boot(legacy.Settings(sizes, "LN", 1e-5, is_shortformer=False), state)
    tokenizer = Tokenizer.from_file(str(write_legacy(tmp_path) / "tokenizer.json"))
    assert_same_losses(Circuits.from_model(bridge, tokenizer=tokenizer), plain_logits(state, IDS))
