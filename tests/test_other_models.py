"""Each kind of model is right, or is refused by name."""

import json
import os
import pickle
from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.circuits.weights import Weights
from qkov.models.fetch.refusals import refusal
from qkov.models.load.published import Published
from qkov.models.load.selfcheck import check_rebuild
from qkov.models.run.model import Model
from qkov.runtime.errors import QkovError
from tests.made_models import VOCAB, legacy_state, plain_logits, write_huggingface, write_legacy
from tests.projects import BRIEF, SMALL, STAGES, by_head, run_stages


def factor(folder, model, stages=("fetch", "factor"), **changes):
    return run_stages(folder, stages, SMALL | {"model.name": str(model)} | changes)


def published(folder):
    return (
        AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32, attn_implementation="eager"
        )
        .eval()
        .requires_grad_(False)
    )


def test_grouped_queries_share_keys_and_values_with_their_neighbours(tmp_path):
    model = write_huggingface(tmp_path / "m", "llama", num_key_value_heads=2)
    weights, block = (
        Weights.load(factor(tmp_path, model) / "data/factor"),
        published(model).model.layers[0],
    )
    assert [weights.group(Head(0, n))[1] for n in range(4)] == [0, 0, 1, 1]
    for ours, theirs in (
        (weights.W_K, block.self_attn.k_proj),
        (weights.W_V, block.self_attn.v_proj),
    ):
        first, second = (theirs.weight * block.input_layernorm.weight).T.chunk(2, dim=1)
        assert torch.allclose(ours[0], torch.stack([first, second]), atol=1e-6)


def test_a_window_that_transformers_ignores_is_not_applied(tmp_path):
    files = write_huggingface(
        tmp_path / "m", "llama", sliding_window=60, max_position_embeddings=99
    )
    model = Model.load(factor(tmp_path, files) / "data/factor")
    ids = list(range(99))
    expected = published(files)(torch.tensor([ids]), use_cache=False).logits[0].log_softmax(-1)
    assert torch.allclose(model.logits(model(ids)).log_softmax(-1), expected, atol=1e-3)


@pytest.mark.parametrize("distance", [1, 20])
def test_rotary_tables_match_the_model_s_scores_at_that_distance(tmp_path, distance):
    model = published(write_huggingface(tmp_path / "m", "gpt_neox", rotary_pct=0.5))
    block = model.gpt_neox.layers[0]
    for bias in (block.input_layernorm.bias, block.attention.query_key_value.bias):
        bias.zero_()  # tables leave biases out
    model.save_pretrained(tmp_path / "m")
    factors = Factors.load(
        factor(tmp_path, tmp_path / "m", **{"factor.rotary_distance": distance}) / "data/factor"
    )
    dest, sources = 50, [100, 200]
    scores = torch.stack(
        [factors.qk(head).block(sources, [dest]) for head in factors.arch.heads()[:4]]
    )
    texts = torch.tensor([[7, source, *[9] * (distance - 1), dest] for source in sources])
    attention = model(texts, output_attentions=True).attentions[0][:, :, -1].log()
    real = attention[..., 1] - attention[..., 0]  # beside a key that both texts share
    assert torch.allclose(scores[:, 0, 0] - scores[:, 1, 0], real[0] - real[1], atol=1e-3)


def test_positions_that_join_only_queries_and_keys(tmp_path):
    """test_checkpoints.py runs every stage on such a model."""
    factor(tmp_path, write_legacy(tmp_path / "m", shortformer_pos=True))
    model, ids = Model.load(tmp_path / "data/factor"), [0, 5, 300, 7]
    found = model.logits(model(ids)).double()
    assert torch.allclose(found, plain_logits(legacy_state(), ids, shortformer=True), atol=1e-4)


@pytest.mark.parametrize(
    ("family", "settings", "message"),
    [
        ("bert", {}, r"is an encoder \(bert\)"),
        ("glm4", {"num_key_value_heads": 2}, r"\(glm4\) has rotary positions that pair"),
        ("stablelm", {"qk_layernorm": True, "num_key_value_heads": 4}, "have a LayerNorm"),
        ("xglm", {"ffn_dim": 48}, "xglm .*cannot find its final norm"),
        ("jetmoe", {"num_key_value_heads": 2}, "jetmoe .*has no attribute 'q_proj'"),
        ("granite", {"embedding_multiplier": 3.0}, "own embeddings"),
        ("cohere", {"logit_scale": 1.0}, "cohere .*the model's own attention patterns"),
    ],
)
def test_refused_architectures(tmp_path, family, settings, message):
    with pytest.raises(SystemExit, match=message):
        factor(tmp_path, write_huggingface(tmp_path / "m", family, **settings))
    assert not (tmp_path / "data/factor").exists()


@pytest.mark.parametrize("family", ["mistral3", "llama4", "llama4_text", "glm", "glm4"])
def test_newer_families_that_cannot_be_read_are_refused_from_their_config_alone(family):
    assert refusal(AutoConfig.for_model(family).to_dict())
    assert not refusal(AutoConfig.for_model("llama").to_dict())


@pytest.mark.parametrize(
    ("tensor", "what"),
    [
        ("W_K", "attention patterns"),
        ("W_V", "head outputs"),
        ("W_U", "logits"),
        ("W_E", "embeddings"),
    ],
)
def test_the_self_check_catches_a_small_error_or_a_nan_in_any_factor(tmp_path, tensor, what):
    model = write_huggingface(tmp_path / "m", "gpt2")
    ours = Model.load(factor(tmp_path, model) / "data/factor")
    real = Published(model).run([0, 5, 300, 7])
    wrong = replace(ours.weights, **{tensor: getattr(ours.weights, tensor) * 1.02})
    with pytest.raises(QkovError, match=what):
        check_rebuild(replace(ours, weights=wrong), real)
    getattr(ours.weights, tensor)[0] = torch.nan
    with pytest.raises(QkovError, match=what):
        check_rebuild(ours, real)


@pytest.mark.slow
def test_an_all_zero_head_has_no_score_and_spoils_no_other(tmp_path, small):
    state = legacy_state()
    for part in "QKVO":
        state[f"blocks.0.attn.W_{part}"][0] = 0
    factor(tmp_path, write_legacy(tmp_path / "m", state), STAGES, **BRIEF)
    scores = by_head(tmp_path, "eigen/heads")["copy_score"]
    assert scores.isna().tolist() == [True] + [False] * 5
    assert scores[1:].tolist() == pytest.approx(
        by_head(small, "eigen/heads")["copy_score"][1:].tolist()
    )
    assert "there is no score, for L0H0" in (tmp_path / "reports/report.md").read_text("utf-8")


@pytest.mark.slow
def test_damaged_models_are_named(tmp_path):
    state = legacy_state()
    state["blocks.1.attn.W_V"][0, 0, 0] = torch.nan
    cases = {
        r"model_final\.pth: blocks\.1\.attn\.W_V has NaN": write_legacy(tmp_path / "nan", state)
    }
    cases[r"tokenizer\.json has 600 tokens, but the embedding has 500"] = write_legacy(
        tmp_path / "few", legacy_state(vocab=500)
    )
    cases[r"tokenizer\.json has 600 tokens, but the embedding has 5,000"] = write_huggingface(
        tmp_path / "many", "gpt2", vocab_size=5000
    )
    cases["blocks.0.attn.W_K has shape"] = write_legacy(tmp_path / "shape", d_head=4)
    cases["use_attn_scale = False"] = write_legacy(tmp_path / "unscaled", use_attn_scale=False)
    for file in (
        write_legacy(tmp_path / "a") / "model_final.pth",
        write_huggingface(tmp_path / "b", "gpt2") / "model.safetensors",
    ):
        file.write_bytes(file.read_bytes()[:9000])
        cases[f"{file.name} is truncated"] = file.parent
    config = write_huggingface(tmp_path / "deeper", "gpt2") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"n_layer": 3}))
    cases[r"transformer\.h\.2\..* is missing"] = config.parent
    for message, model in cases.items():
        with pytest.raises(SystemExit, match=message):
            factor(model / "project", model)


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("name", ["model_final.pth", "pytorch_model.bin"])
def test_a_pickle_that_is_more_than_weights_is_not_run(tmp_path, name):
    model = (
        write_legacy(tmp_path / "m")
        if name.endswith("pth")
        else write_huggingface(tmp_path / "m", "gpt2")
    )
    (model / "model.safetensors").unlink(missing_ok=True)
    torch.save({"embed.W_E": MakesAFolder(tmp_path / "ran")}, model / name, pickle_module=pickle)
    with pytest.raises(SystemExit, match=f"{name} holds more than weights"):
        factor(tmp_path, model)
    assert not (tmp_path / "ran").exists()


def test_remote_code_is_not_run(tmp_path):
    model = write_huggingface(tmp_path / "m", "gpt2")
    (model / "custom.py").write_text(f"import os\nos.mkdir({str(tmp_path / 'ran')!r})\n")
    remote = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}
    (model / "config.json").write_text(
        json.dumps(json.loads((model / "config.json").read_text()) | remote)
    )
    with pytest.raises(SystemExit, match="needs remote code"):
        factor(tmp_path, model)
    assert not (tmp_path / "ran").exists()


def test_a_rotary_distance_must_lie_within_the_window(tmp_path):
    model = write_huggingface(tmp_path / "m", "mistral", num_key_value_heads=2, sliding_window=20)
    factor(tmp_path, model)
    with pytest.raises(SystemExit, match="rotary_distance is 20, but must be from 0 to 19"):
        run_stages(tmp_path, ["factor"], {"factor.rotary_distance": 20})


@pytest.mark.parametrize("parallel", [True, False])
def test_block0_is_the_model_s_own_first_block(tmp_path, parallel):
    real = published(write_huggingface(tmp_path / "m", "gpt_neox", use_parallel_residual=parallel))
    block = real.gpt_neox.layers[0]
    for part in (block.input_layernorm, block.attention.query_key_value, block.attention.dense):
        part.bias.zero_()  # tables leave attention's biases out
    real.save_pretrained(tmp_path / "m")
    factor(tmp_path, tmp_path / "m", **{"factor.embedding": "block0"})
    alone = real(torch.arange(VOCAB)[:, None], output_hidden_states=True).hidden_states[1][:, 0]
    E = Factors.load(tmp_path / "data/factor").E(1).vectors
    assert torch.allclose(E, torch.nn.functional.layer_norm(alone, [32]), atol=1e-4)


YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
LONGROPE = {"rope_type": "longrope", "short_factor": [1.0, 1.5, 2.0], "long_factor": [2, 3, 9]}
BY_KIND = {"full_attention": YARN | {"rope_theta": 1e4}, "sliding_attention": {"rope_theta": 1e4}}


@pytest.mark.parametrize(
    ("family", "settings", "context"),
    [
        ("llama", {"rope_parameters": YARN}, 64),
        ("qwen3", {"rope_parameters": YARN, "head_dim": 16}, 64),
        ("olmo3", {"rope_parameters": BY_KIND, "layer_types": list(BY_KIND)}, 64),
        (
            "phi3",
            {
                "rope_parameters": LONGROPE,
                "partial_rotary_factor": 0.75,
                "original_max_position_embeddings": 32,
            },
            32,
        ),
    ],
)
def test_stretched_rotary_positions_give_transformers_logits(tmp_path, family, settings, context):
    files = write_huggingface(tmp_path / "m", family, num_key_value_heads=2, **deepcopy(settings))
    model, real = Model.load(factor(tmp_path, files) / "data/factor"), published(files)
    scalings = [value for name, value in vars(real.model.rotary_emb).items() if "scaling" in name]
    assert max(scalings) > 1.05
    assert model.arch.context == context
    ids = list(range(7, 7 + context))
    expected = real(torch.tensor([ids])).logits[0].log_softmax(-1)
    assert torch.allclose(model.logits(model(ids)).log_softmax(-1), expected, atol=1e-4)
