"""The whole pipeline on each architecture, and each analysis that its norms and caps reach."""

import shutil

import pytest
import torch

from qkov.analyses.patching.measure import Measurements
from qkov.api import Circuits
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.inputs.tasks import Row
from qkov.measures.slopes import log_p_slopes
from qkov.models.run.model import Model
from qkov.store.parquet import read_origin
from tests.made_models import TODAY, VOCAB, write_huggingface
from tests.projects import BRIEF, STAGES, TWO_PROMPTS, by_head, figures_unpainted, run_stages, table
from tests.test_other_models import factor, published

# Between them: no BOS, norms on queries and after attention, caps, windows, and learned positions.
WHOLE = ["qwen3", "gemma2", "gpt_neo"]


@pytest.mark.slow
@pytest.mark.parametrize("family", WHOLE)
@figures_unpainted()
def test_the_whole_pipeline(factored, family, tmp_path):
    folder = shutil.copytree(factored(family), tmp_path / "run")
    run_stages(folder, STAGES[STAGES.index("corpus") :], BRIEF | {"corpus.run_tokens": 1536})
    for name in ("qk", "ov", "bigram"):
        assert table(folder, f"tables/{name}")["token_id"].max() < VOCAB
    is_rotary = family != "gpt_neo"
    if is_rotary:  # where the first layer knows only tokens and distances, as a description does
        assert by_head(folder, "describe/heads").query("layer == 0")["trust"].min() > 0.8
    report = (folder / "reports/report.md").read_text("utf-8")
    assert ("has no BOS token" in report) == (family == "qwen3")
    assert ("Positions are rotary" in report) == is_rotary
    assert ("the model's caps" in report) == (family == "gemma2")
    assert "**approximations**" in report


@pytest.mark.parametrize("family", [*TODAY, "gpt_neox", "gpt_neo", "opt", "gptj", "falcon"])
def test_a_prompt_s_probability_and_pushes_are_transformers(factored, family, tmp_path):
    folder = shutil.copytree(factored(family), tmp_path / "run")
    prompts = {"ralph": TWO_PROMPTS["ralph"]}
    run_stages(folder, ["corpus", "prompts"], {"corpus.run_tokens": 64, "prompts": prompts})
    tokens = table(folder, "prompts/tokens").query("prompt == 'ralph'")
    text, answer = (
        tokens.loc[tokens["part"] == part, "token_id"].tolist() for part in ("text", "answer")
    )
    real = published(folder / "m")
    p = real(torch.tensor([text + answer])).logits[0, len(text) - 1 : -1, :VOCAB].softmax(-1)
    summary = table(folder, "prompts/summary").set_index("prompt").loc["ralph"]
    expected = float(p[range(len(answer)), answer].prod())
    assert summary["probability"] == pytest.approx(expected, rel=1e-3)
    real.config.final_logit_softcapping = None
    uncapped = real(torch.tensor([text])).logits[0, -1, :VOCAB]
    pushes = table(folder, "prompts/attribution").query("prompt == 'ralph'")["push"]
    for total in (pushes.sum(), summary["explained"]):
        assert total == pytest.approx(float(uncapped[answer[0]] - uncapped.mean()), abs=1e-4)
    assert (text[0] != 0) == (family == "qwen3")
    assert table(folder, "factor/vocabulary")["token_id"].max() == VOCAB - 1


@pytest.mark.parametrize("family", TODAY)
def test_first_layer_qk_tables_are_the_model_s_own_scores(factored, family):
    """For a source one back, beside the destination's score for an earlier token."""
    folder, dest, sources = factored(family), 50, [100, 200, 300]
    real = published(folder / "m")
    real.model.layers[0].self_attn.attn_logit_softcapping = None
    texts = torch.tensor([[7, source, dest] for source in sources])
    attention = real(texts, output_attentions=True).attentions[0][:, :, -1].log()
    expected = attention[..., 1] - attention[..., 0]
    factors, circuits = Factors.load(folder / "data/factor"), Circuits(folder)
    for n in range(4):
        qk = factors.qk(Head(0, n))
        found = qk.block(sources, [dest])[:, 0]
        assert torch.allclose(found - found[0], expected[:, n] - expected[0, n], atol=1e-3)
        dense = qk.sources.whole @ qk.targets.whole.T
        asked = circuits.by_destination(dest, (0, n), k=3)["score"].tolist()
        assert asked == pytest.approx(dense[:, dest].topk(3).values.tolist(), abs=1e-4)
        assert torch.allclose(
            qk.top(torch.tensor(sources), 3)[0], dense[sources].topk(3).values, atol=1e-4
        )
        largest = torch.linalg.eigvals(dense).abs().max()
        assert abs(circuits.qk((0, n)).eigenvalues()[0]) == pytest.approx(float(largest), rel=1e-3)


@pytest.mark.parametrize("family", TODAY)
def test_block0_is_the_model_s_own_first_block(factored, family, tmp_path):
    files = factored(family) / "m"
    factor(tmp_path, files, **{"factor.embedding": "block0"})
    alone = published(files)(torch.arange(VOCAB)[:, None], output_hidden_states=True)
    stream = alone.hidden_states[1][:, 0]
    read = stream if family == "olmo2" else torch.nn.functional.rms_norm(stream, [32], eps=1e-6)
    assert torch.allclose(Factors.load(tmp_path / "data/factor").E(1).vectors, read, atol=1e-4)


@pytest.mark.parametrize("family", TODAY)
def test_patching_an_output_is_a_hook_in_transformers(factored, family):
    folder, row = factored(family), Row([5, 9, 300, 41, 17], [5, 9, 77, 41, 17], [30], [31])
    real, seen = published(folder / "m"), []

    def lead(ids, hook):
        with real.model.layers[0].self_attn.o_proj.register_forward_pre_hook(hook):
            logits = real(torch.tensor([ids])).logits[0, -1]
        return float(logits[30] - logits[31])

    def take_first_head(_, inputs):
        width = inputs[0].shape[-1] // 4
        inputs[0][..., :width] = seen[0][..., :width]

    clean = lead(row.text, lambda _, inputs: seen.append(inputs[0].clone()))
    contrast, patched = lead(row.contrast, lambda *_: None), lead(row.contrast, take_first_head)
    measured = Measurements(Model.load(folder / "data/factor"), [row])
    (found,) = measured.output_effects([Head(0, 0)]).values()
    assert measured.gap == pytest.approx(clean - contrast, abs=1e-4)
    assert found.effect * measured.gap == pytest.approx(patched - contrast, abs=1e-4)


@pytest.mark.parametrize("family", ["gemma2", "gemma3_text"])
def test_slopes_are_autograd_s_through_caps_and_16_bit_weights(factored, family):
    model, ids = Model.load(factored(family) / "data/factor"), torch.tensor([0, 17, 300, 41])
    real = published(factored(family) / "m")
    start = model.embed(ids).requires_grad_()
    expected = real(inputs_embeds=start[None]).logits[0].log_softmax(-1)[:, 99].sum()
    final = model.run_from(0, start)
    slopes = log_p_slopes(model, final.detach(), lambda *_: torch.full((4, 1), 99))[:, 0]
    (found,) = torch.autograd.grad(model.norm(final), start, slopes)
    assert torch.allclose(found, torch.autograd.grad(expected, start)[0], atol=1e-4)


def test_gemma_3_beside_its_vision_model_and_with_an_image_token_too_many(tmp_path):
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    folder = write_huggingface(tmp_path / "m", "gemma3_text", **TODAY["gemma3_text"])
    text, tokenizer = published(folder), AutoTokenizer.from_pretrained(folder)
    eyes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "image_size": 32}
    eyes |= {"num_attention_heads": 2}
    config = AutoConfig.for_model("gemma3", text_config=text.config.to_dict(), vision_config=eyes)
    both = AutoModelForCausalLM.from_config(config)
    both.model.language_model.load_state_dict(text.model.state_dict())
    both.bfloat16().save_pretrained(folder)
    tokenizer.add_tokens(["<image>"])
    tokenizer.save_pretrained(folder)
    model, ids = Model.load(factor(tmp_path, folder) / "data/factor"), torch.arange(20)[None]
    expected = text(ids).logits.log_softmax(-1)
    assert torch.allclose(model.logits(model(ids)).log_softmax(-1), expected, atol=2e-4)


def test_the_model_is_stored_once(factored):
    """MLPs stay in the published file, and a group's keys and values are not repeated."""
    folder = factored("qwen3") / "data/factor"
    model = Model.load(folder)
    assert model.weights.W_K.shape == model.weights.W_V.shape == (2, 2, 32, 16)
    assert {x.ndim for x in model.mlps.tensors.values()} == {1}


@pytest.mark.slow
def test_a_large_model_gets_less_work_and_the_report_says_so(scratch):
    assert "Left out for its size" not in (scratch / "reports/report.md").read_text("utf-8")
    file = scratch / "data/factor/weights.json"
    count = Factors.load(file.parent).arch.weight_count
    file.write_text(file.read_text().replace(str(count), "1711376384"))
    run_stages(scratch, ["paths", "induction", "report"], {"induction.ablations": 12})
    report = (scratch / "reports/report.md").read_text("utf-8")
    assert read_origin(scratch / "data/paths/trust.parquet")["windows"] == 12
    assert "| 12 | 32 | `paths.windows` |" in report
    assert "induction.ablations" not in report
