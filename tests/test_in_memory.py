"""`from_model` on a model in memory."""

import copy
import gc
import logging
import weakref
from functools import partial, wraps

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer
from torch.nn.utils import prune
from transformer_lens.model_bridge import TransformerBridge
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging as transformers_logging

from qkov.api import Circuits, QkovError
from qkov.models.load import legacy
from tests.made_models import ROOT, VOCAB, legacy_state, plain_logits, write_legacy
from tests.projects import call_script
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
        with pytest.raises(QkovError, match="has a hook"):
            Circuits.from_model(bridge)


def boot(folder, dtype=torch.float32):
    return TransformerBridge.boot_transformers(str(folder), device="cpu", dtype=dtype)


def hook_late_positions(model):
    def steer(_module, _inputs, output):
        output[:, 500:] += 1

    model.model.layers[0].mlp.register_forward_hook(steer)


def wrap_forward(model):
    mlp = model.model.layers[0].mlp
    plain = mlp.forward
    mlp.forward = wraps(plain)(lambda x: plain(x) * (x.shape[1] < 500))


def add_bias(model):
    bias = torch.full([32], 0.1, dtype=model.dtype)
    model.model.layers[1].self_attn.o_proj.bias = torch.nn.Parameter(bias)


def sharpen_scores(model):
    model.model.layers[1].self_attn.scaling *= 1.05


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (hook_late_positions, "model.layers.0.mlp has a hook"),
        (wrap_forward, "model.layers.0.mlp runs code"),
        (add_bias, "miss its own logits"),
        (sharpen_scores, "miss its own logits"),
    ],
)
def test_what_a_copy_would_lose_is_refused_even_in_16_bits(factored, edit, reason):
    model = published(factored("llama") / "m").bfloat16()
    edit(model)
    with pytest.raises(QkovError, match=f"{reason}.*change="):
        Circuits.from_model(model)


def test_a_bridge_in_16_bits_is_read_until_a_head_is_scaled(factored):
    def scale(z, hook):
        z[:, :, 0] *= 0.85

    files = factored("llama") / "m"
    bridge = boot(files, torch.bfloat16)
    bridge.run_with_cache(torch.tensor([IDS]))
    assert_same_losses(Circuits.from_model(bridge), published(files)(torch.tensor([IDS])).logits[0])
    bridge.add_hook("blocks.1.attn.hook_z", scale)
    with pytest.raises(QkovError, match=r"blocks\.1\..* has a hook"):
        Circuits.from_model(bridge)


@pytest.mark.parametrize("family", ["gemma2", "gemma3_text", "mixtral"])
def test_a_model_in_16_bits_is_read_as_it_runs_with_the_usual_attention(factored, family):
    files = factored(family) / "m"
    model = AutoModelForCausalLM.from_pretrained(files).bfloat16()
    before = snapshot(model)
    circuits = Circuits.from_model(model)
    assert_as_it_was(model, before)
    wide = AutoModelForCausalLM.from_pretrained(files, dtype=torch.float32)
    wide.load_state_dict(model.state_dict())
    assert_same_losses(circuits, wide(torch.tensor([IDS])).logits[0])


@pytest.mark.filterwarnings("ignore:Attempting to save a model with offloaded")
def test_the_libraries_own_hooks_and_offloaded_weights_are_no_change(factored, tmp_path):
    files = factored("llama") / "m"
    places = dict.fromkeys(["model.embed_tokens", "model.norm", "model.rotary_emb"], "cpu")
    places |= {"lm_head": "cpu", "model.layers.0": "cpu", "model.layers.1": "disk"}
    model = AutoModelForCausalLM.from_pretrained(files, device_map=places, offload_folder=tmp_path)
    model.enable_input_require_grads()
    before = model(torch.tensor([IDS]), output_hidden_states=True).logits
    assert_same_losses(Circuits.from_model(model), published(files)(torch.tensor([IDS])).logits[0])
    assert model(torch.tensor([IDS])).logits.equal(before)


def test_added_tokens_need_their_tokenizer(factored):
    files = factored("gpt2") / "m"
    model = published(files)
    tokenizer = AutoTokenizer.from_pretrained(files)
    tokenizer.add_tokens(["<tool>"])
    model.resize_token_embeddings(len(tokenizer))
    with pytest.raises(QkovError, match=r"resized to 601 rows.*tokenizer="):
        Circuits.from_model(model)
    circuits = Circuits.from_model(model, tokenizer=tokenizer)
    expected = -model(torch.tensor([[0]])).logits[0, 0].log_softmax(-1)[VOCAB]
    np.testing.assert_allclose(circuits.losses("<tool>"), [expected], atol=1e-3)


@pytest.mark.parametrize("prepends", [True, False])
def test_a_text_starts_as_the_bridge_starts_it(factored, prepends):
    bridge = boot(factored("gpt2") / "m").eval()
    bridge.cfg.default_prepend_bos = prepends
    expected = bridge("one of the").softmax(-1)[0, -1].max().item()
    found = Circuits.from_model(bridge).predict("one of the")["probability"].iloc[0]
    assert found == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_settings_for_sampling_and_for_outputs_do_not_matter(factored, family):
    model = published(factored(family) / "m")
    logits = model(torch.tensor([IDS])).logits[0]
    for settings in (model.generation_config, model.config):
        settings.do_sample = False
        settings.temperature = 0.7
    model.config.return_dict = False
    assert_same_losses(Circuits.from_model(model), logits)
    assert (model.config.return_dict, model.generation_config.temperature) == (False, 0.7)


def test_weights_on_the_meta_device(factored):
    with pytest.raises(QkovError, match="meta device"):
        Circuits.from_model(published(factored("gpt2") / "m").to("meta"))


def test_a_load_leaves_no_silence_and_no_experts_behind(factored, capsys):
    transformers_logging.set_verbosity_warning()
    transformers_logging.enable_progress_bar()
    model = published(factored("mixtral") / "m")
    capsys.readouterr()
    circuits = Circuits.from_model(model)
    circuits.attention(IDS)
    assert capsys.readouterr().err == ""
    assert transformers_logging.get_verbosity() == logging.WARNING
    list(transformers_logging.tqdm([1], desc="the user's bar"))
    assert "the user's bar" in capsys.readouterr().err

    (loaded,) = circuits._runner.by_device.values()
    experts = [weakref.ref(module) for module in loaded.model.mlps._modules.values()]
    del circuits, loaded
    gc.collect()
    assert [expert() for expert in experts] == [None, None]


def test_an_attention_only_model_built_in_transformer_lens_is_read(tmp_path):
    sizes = legacy.Sizes(n_layers=2, n_heads=3, d_model=24, d_head=8, n_ctx=64, d_vocab=VOCAB)
    state = {
        name: tensor
        for name, tensor in legacy_state().items()
        if not name.endswith(("mask", "IGNORE"))
    }
    bridge = legacy._boot(legacy.Settings(sizes, "LN", 1e-5, is_shortformer=False), state)
    tokenizer = Tokenizer.from_file(str(write_legacy(tmp_path) / "tokenizer.json"))
    assert_same_losses(Circuits.from_model(bridge, tokenizer=tokenizer), plain_logits(state, IDS))


@pytest.mark.parametrize("wrap", [torch.nn.DataParallel, partial(torch.compile, backend="eager")])
def test_a_wrapper_is_taken_off(factored, wrap):
    model = published(factored("llama") / "m")
    assert_same_losses(Circuits.from_model(wrap(model)), model(torch.tensor([IDS])).logits[0])


def test_a_refusal_is_about_the_model_and_not_about_its_copy(factored):
    model = published(factored("llama") / "m")
    with pytest.raises(QkovError, match="LlamaModel has no head"):
        Circuits.from_model(model.model)
    model.lm_head.weight[0, 0] = torch.nan
    with pytest.raises(QkovError, match=r"^m, in memory.*NaN"):
        Circuits.from_model(model)
    prune.l1_unstructured(model.model.layers[0].mlp.up_proj, "weight", 0.5)
    with pytest.raises(QkovError, match=r"prune\.remove"):
        Circuits.from_model(model)


def test_a_folded_bridge_that_cannot_be_read_is_refused_for_its_folding(factored):
    bridge = boot(factored("gptj") / "m").eval()
    assert_same_losses(Circuits.from_model(bridge), bridge(torch.tensor([IDS]))[0])
    bridge.enable_compatibility_mode(disable_warnings=True)
    with pytest.raises(QkovError, match=r"folded bridge.*before enable_compatibility_mode"):
        Circuits.from_model(bridge)


WITH_NNSIGHT = """
import sys, nnsight, pytest, torch
from qkov.api import Circuits, QkovError
from tests.test_in_memory import IDS, assert_same_losses

wrapped = nnsight.LanguageModel(sys.argv[1], dispatch=True, device_map="cpu")
assert_same_losses(Circuits.from_model(wrapped), wrapped._module(torch.tensor([IDS])).logits[0])
with wrapped.edit(inplace=True):
    wrapped.transformer.h[0].mlp.output[:] = 0
with pytest.raises(QkovError, match="has edits"):
    Circuits.from_model(wrapped)
"""


def test_nnsight_s_wrapper_is_taken_off_unless_it_has_edits(factored, warm, tmp_path):
    """In a process of its own, since importing nnsight changes every object."""
    call_script(ROOT, WITH_NNSIGHT, tmp_path, factored("gpt2") / "m")
