"""Models and tokenizers as people really have them: each is read rightly, or its fault is named."""

import errno
import json
import os

import pytest
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from qkov.circuits.architecture import Architecture
from qkov.circuits.vocabulary import Vocabulary
from qkov.models.load import huggingface
from qkov.models.load import published as loading
from qkov.models.load.tokenizer import published_vocabulary
from qkov.models.run.model import Model
from qkov.runtime import device
from qkov.runtime.errors import plain_errors
from qkov.store.stored import reading
from tests.made_models import (
    FAMILIES,
    VOCAB,
    legacy_state,
    plain_logits,
    write_huggingface,
    write_legacy,
    write_tokenizer,
)
from tests.pretend_gpu import PretendGpu
from tests.projects import BRIEF, STAGES, figures_unpainted, table
from tests.test_other_models import factor, published

IDS = [0, 5, 300, 7]
PREFIXES = {
    "normalizer": normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]),
    "pre_tokenizer": pre_tokenizers.Metaspace(prepend_scheme="first"),
}


def logits(folder):
    model = Model.load(folder / "data/factor")
    return model.logits(model(IDS)).double()


def edit_json(file, change):
    content = json.loads(file.read_bytes())
    change(content)
    file.write_text(json.dumps(content))


@pytest.mark.parametrize("part", PREFIXES)
def test_a_tokenizer_that_puts_a_space_before_every_text(part):
    merges = [("t", "h"), ("th", "e"), ("▁", "the")]
    ids = {x: n for n, x in enumerate(["▁", "a", "t", "h", "e", "th", "the", "▁the"])}
    tokenizer = Tokenizer(models.BPE(ids, merges))
    setattr(tokenizer, part, PREFIXES[part])
    vocabulary = Vocabulary(tokenizer, None)
    assert vocabulary.pieces(" the") == vocabulary.encode("the") == [ids["▁the"]]
    assert vocabulary.pieces("the") == [ids["the"]]


def test_a_tokenizer_s_dropout_is_switched_off(tmp_path, small):
    model = write_legacy(tmp_path / "m")
    edit_json(model / "tokenizer.json", lambda x: x["model"].update(dropout=0.5))
    ours, plain = (Vocabulary.load(x / "data/factor") for x in (factor(tmp_path, model), small))
    assert ours.encode(" the other thing" * 20) == plain.encode(" the other thing" * 20)


@pytest.mark.parametrize(
    ("family", "named_class"),
    [("llama", "GPT2Tokenizer"), ("llama", "LlamaTokenizer"), ("olmo2", "GPT2Tokenizer")],
)
def test_tokenizer_json_is_read_as_it_is_whatever_class_is_named(tmp_path, family, named_class):
    """This one cuts numbers into digits, as SmolLM2's does and GPT-2's does not."""
    ids = {piece: n for n, piece in enumerate(["<s>", "Ġ", "a", "1", "7", "17", "Ġa"])}
    tokenizer = Tokenizer(models.BPE(ids, [("1", "7"), ("Ġ", "a")]))
    steps = [pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    settings = {"tokenizer_class": named_class, "bos_token": "<s>"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    (tmp_path / "config.json").write_text(json.dumps({"model_type": family}))
    vocabulary = published_vocabulary(tmp_path)
    assert vocabulary.encode("17 a") == [ids["1"], ids["7"], ids["Ġa"]]
    assert vocabulary.size == len(ids)
    assert vocabulary.bos == ids["<s>"]


LATER_TOKEN = {str(VOCAB): {"content": "<new>", "special": True}}


@pytest.mark.parametrize(
    ("settings", "file_adds_one", "bos"),
    [
        ({"bos_token": {"content": "<|BOS|>"}}, False, "<|BOS|>"),
        ({"bos_token": None}, False, None),
        ({"bos_token": "<new>", "added_tokens_decoder": LATER_TOKEN}, False, "<new>"),
        ({}, True, "<|BOS|>"),
        ({}, False, None),  # the family's <|endoftext|> is no token here
    ],
)
def test_which_token_starts_a_text(tmp_path, settings, file_adds_one, bos):
    tokenizer = write_tokenizer(tmp_path)
    if file_adds_one:
        start = [("<|BOS|>", tokenizer.token_to_id("<|BOS|>"))]
        tokenizer.post_processor = processors.TemplateProcessing("<|BOS|> $A", special_tokens=start)
        tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    vocabulary = published_vocabulary(tmp_path)
    assert [vocabulary.labels[token] for token in vocabulary.start] == ([bos] if bos else [])


def test_gpt2_s_settings_name_no_bos_and_its_family_s_serves(tmp_path):
    write_tokenizer(tmp_path)
    file = tmp_path / "tokenizer.json"
    file.write_bytes(file.read_bytes().replace(b"<|BOS|>", b"<|endoftext|>"))
    (tmp_path / "tokenizer_config.json").write_text("{}")
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    vocabulary = published_vocabulary(tmp_path)
    assert vocabulary.labels[vocabulary.bos] == "<|endoftext|>"


def test_a_learned_buffer_keeps_its_32_bits_among_weights_of_16(tmp_path):
    model = write_huggingface(tmp_path, "glm4_moe", dtype=torch.bfloat16, **FAMILIES["glm4_moe"])
    name = "model.layers.1.mlp.gate.e_score_correction_bias"
    bias = torch.tensor([0.1001, 0.1002, -0.3, 0.7])
    state = {key: x.clone() for key, x in load_file(model / "model.safetensors").items()}
    save_file(state | {name: bias}, model / "model.safetensors")
    assert torch.equal(loading.Published(model).module.get_buffer(name), bias)


def test_gpt2_s_kind_of_tokenizer_in_two_files_that_name_no_bos(tmp_path, small):
    model = write_legacy(tmp_path / "m", tokenizer=False)
    write_tokenizer(tmp_path / "t").model.save(str(model))
    edit_json(model / "vocab.json", lambda x: x.update({"<|endoftext|>": x.pop("<|BOS|>")}))
    ours, plain = (Vocabulary.load(x / "data/factor") for x in (factor(tmp_path, model), small))
    assert ours.labels[ours.bos] == "<|endoftext|>"
    assert ours.encode("One, and the other.") == plain.encode("One, and the other.")


def test_the_older_layout_s_epsilon_and_its_wish_for_no_bos(tmp_path):
    factor(tmp_path, write_legacy(tmp_path / "m", ln_eps=0.01, default_prepend_bos=False))
    assert Architecture.load(tmp_path / "data/factor").bos is None
    assert torch.allclose(logits(tmp_path), plain_logits(legacy_state(), IDS, eps=0.01), atol=1e-4)
    assert not torch.allclose(logits(tmp_path), plain_logits(legacy_state(), IDS), atol=1e-3)


@pytest.mark.slow
@figures_unpainted()
def test_the_whole_pipeline_with_no_norm_and_weights_under_another_name(tmp_path):
    state = {name: x for name, x in legacy_state().items() if not name.endswith((".w", ".b"))}
    model = write_legacy(tmp_path / "m", state, normalization=None, shortformer_pos=True)
    (model / "model_final.pth").rename(model / "attn_only_2L_half.pth")
    factor(tmp_path, model, STAGES, **BRIEF)
    assert torch.allclose(logits(tmp_path), plain_logits(state, IDS, shortformer=True), atol=1e-4)
    last = table(tmp_path, "paths/orders").iloc[-1]
    assert last["loss"] == pytest.approx(last["model_loss"], abs=1e-3)
    assert "adds to its queries and keys" in (tmp_path / "reports/report.md").read_text("utf-8")


@pytest.mark.parametrize("saved_as", ["model.safetensors", "pytorch_model.bin"])
@pytest.mark.parametrize("prefix", ["_orig_mod.", "module."])
def test_keys_that_a_wrapper_prefixed(tmp_path, saved_as, prefix):
    model = write_huggingface(tmp_path / "m", "llama")
    expected = published(model)(torch.tensor([IDS])).logits[0].double()
    state = {prefix + k: x.clone() for k, x in load_file(model / "model.safetensors").items()}
    (model / "model.safetensors").unlink()
    (torch.save if saved_as.endswith("bin") else save_file)(state, model / saved_as)
    found = logits(factor(tmp_path, model))
    assert torch.allclose(found.log_softmax(-1), expected.log_softmax(-1), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("adapter_config.json", "{}", "both an adapter and a whole model"),
        ("model.safetensors", "version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("tokenizer.json", "version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("config.json", {"n_layer": 1}, r"has transformer\.h\.1\..*gives only 1 layers"),
    ],
)
def test_nothing_is_dropped_without_a_word(tmp_path, name, content, message):
    model = write_huggingface(tmp_path / "m", "gpt2")
    if isinstance(content, dict):
        edit_json(model / name, lambda config: config.update(content))
    else:
        (model / name).write_text(content)
    with pytest.raises(SystemExit, match=message):
        factor(tmp_path, model)


def test_newer_weights_beside_the_ones_that_are_read(tmp_path, capsys):
    model = write_huggingface(tmp_path / "m", "gpt2")
    (model / "pytorch_model.bin").write_bytes(b"newer")
    os.utime(model / "model.safetensors", (0, 0))
    factor(tmp_path, model, ["fetch"])
    assert "though pytorch_model.bin is newer" in capsys.readouterr().err


def test_an_error_of_qkov_s_own_is_no_verdict_on_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface, "fold", lambda: None)
    with pytest.raises(TypeError, match="positional arguments"):
        factor(tmp_path, write_huggingface(tmp_path / "m", "gpt2"))


def test_a_config_that_transformers_rejects_is_named(tmp_path):
    model = write_huggingface(tmp_path / "m", "gpt2")
    edit_json(model / "config.json", lambda config: config.update(n_layer="two"))
    with pytest.raises(SystemExit, match="its config or its parts cannot be read"):
        factor(tmp_path, model)


def test_cublas_running_out_of_memory_while_loading_gives_the_cpu_a_turn(
    tmp_path, monkeypatch, capsys
):
    errors = [RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`")]

    def fail_once(*arguments, real=loading.read_checkpoint):
        if errors:
            raise errors.pop()
        return real(*arguments)

    @device.on_device
    def load():
        return huggingface.load_huggingface(tmp_path / "data/model")

    factor(tmp_path, write_huggingface(tmp_path / "m", "gpt2"), ["fetch"])
    monkeypatch.setattr(loading, "read_checkpoint", fail_once)
    monkeypatch.setattr(device, "choose_device", PretendGpu)
    monkeypatch.setenv("QKOV_DEVICE", "auto")
    model, _ = load()
    assert model.arch.family == "gpt2"
    assert "Running on the CPU" in capsys.readouterr().err


def test_running_out_of_memory_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(loading.Published, "run", lambda *_: torch.empty(2**50))
    with pytest.raises(SystemExit, match=r"memory ran out while loading it.* about 1\.0 GB"):
        factor(tmp_path, write_huggingface(tmp_path / "m", "gpt2"))


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        OSError(errno.ENOMEM, "Cannot allocate memory"),
        torch.OutOfMemoryError(),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
def test_no_lack_of_memory_is_blamed_on_a_file(tmp_path, error):
    (tmp_path / "whole").touch()
    with (
        pytest.raises(SystemExit, match="Memory ran out"),
        plain_errors(),
        reading(tmp_path / "whole"),
    ):
        raise error


def test_factors_never_run_with_another_model_s_mlps(tmp_path):
    factor(tmp_path, write_huggingface(tmp_path / "m", "gpt2"))
    factor(tmp_path, write_huggingface(tmp_path / "other", "gpt2"), ["fetch"])
    with pytest.raises(SystemExit, match="holds another model"):
        factor(tmp_path, tmp_path / "other", ["prompts"])
