"""Probabilities and pushes, against a plain forward pass."""

import math

import pytest
import torch

from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.circuits.vocabulary import Vocabulary
from qkov.engine.decomposition import PUSH_SITES, Decomposition, logit_pushes
from qkov.models.run.model import Model
from tests.made_models import legacy_state, plain_logits, write_legacy
from tests.projects import run_stages, table


def ids_of(folder, prompt, part):
    tokens = table(folder, "prompts/tokens")
    return tokens.loc[(tokens["prompt"] == prompt) & (tokens["part"] == part), "token_id"].tolist()


def test_pushes_sum_to_the_logit_and_pieces_multiply(small):
    totals = table(small, "prompts/attribution").groupby("prompt")["push"].sum()
    summary = table(small, "prompts/summary")
    assert len(summary) == 7
    for row in summary.itertuples():
        text, answer = (ids_of(small, row.prompt, part) for part in ("text", "answer"))
        logits = plain_logits(legacy_state(), text + answer)[len(text) - 1 : -1]
        lead = logits[0, answer[0]] - logits[0, ids_of(small, row.prompt, "versus")[:1]].sum()
        assert totals[row.prompt] == pytest.approx(float(lead), abs=1e-4)
        assert row.logit == pytest.approx(float(logits[0, answer[0]]), abs=1e-4)
        expected = logits.softmax(-1)[range(len(answer)), answer].prod()
        assert row.probability == pytest.approx(float(expected), rel=1e-3)
    assert len(ids_of(small, "ralph", "answer")) > 1


def test_versus_explains_a_difference(scratch):
    prompt = {"text": "one of the", "answer": " the", "versus": " of"}
    run_stages(scratch, ["prompts"], {"prompts": {"a": prompt}})
    text, answer, versus = (ids_of(scratch, "a", part) for part in ("text", "answer", "versus"))
    logits = plain_logits(legacy_state(), text)[-1]
    total = table(scratch, "prompts/attribution")["push"].sum()
    assert total == pytest.approx(float(logits[answer] - logits[versus]), abs=1e-4)


def test_attention_changes_the_size_of_pushes_and_not_their_ratio(tmp_path):
    """The article's case, built by hand: OV entries 2 and 6, read with attention 0.5 and 0.8."""
    source, dests, outs = 5, [6, 7], [8, 9]
    state = legacy_state(layers=1, heads=1, d_model=16, d_head=1)
    for name, tensor in state.items():
        if tensor.is_floating_point() and tensor.ndim:
            tensor.fill_(float(name.endswith(".w")))
    axes = (torch.eye(16)[::2] - torch.eye(16)[1::2]) * 8**0.5  # centred, with variance 1
    read = axes / 16
    state["embed.W_E"][[source, *dests]] = axes[:3]
    state["blocks.0.attn.W_K"][0, :, 0] = state["blocks.0.attn.W_V"][0, :, 0] = read[0]
    state["blocks.0.attn.W_Q"][0, :, 0] = math.log(4) * read[2]  # odds of 1 to 1, then 4 to 1
    state["blocks.0.attn.W_O"][0, 0] = axes[3] / 1000  # too little to move the final norm
    state["unembed.W_U"][:, [*outs, 10]] = torch.outer(read[3], torch.tensor([2e3, 6e3, -8e3]))
    changes = {"model.name": str(write_legacy(tmp_path / "m", state))}
    folder = run_stages(tmp_path, ["fetch", "factor"], changes) / "data/factor"
    entries = Factors.load(folder).ov(Head(0, 0)).block([source], outs)
    assert entries[0].tolist() == pytest.approx([2, 6], rel=1e-4)
    model = Model.load(folder)
    for dest, expected in zip(dests, ([1.0, 3.0], [1.6, 4.8]), strict=True):
        parts = Decomposition(model, model.record([source, dest], *PUSH_SITES))
        found = [float(logit_pushes(parts, [out]).by_source[0, 0, 0]) for out in outs]
        assert found == pytest.approx(expected, rel=1e-4)


def test_bos_comes_once_and_text_reaches_the_tokenizer_unchanged(scratch):
    text = "  \"a\" 'b' $HOME ${x} 🙂 漢字"
    prompts = {
        "plain": {"text": text, "answer": " the"},
        "bos": {"text": "<|BOS|>" + text, "answer": " the"},
    }
    run_stages(scratch, ["prompts"], {"prompts": prompts})
    ids = ids_of(scratch, "plain", "text")
    assert ids == ids_of(scratch, "bos", "text")
    assert ids.count(0) == 1
    assert Vocabulary.load(scratch / "data/factor").tokenizer.decode(ids[1:]) == text


def test_a_prompt_longer_than_the_context_gives_both_lengths(scratch):
    with pytest.raises(SystemExit, match=r"prompts\.a\.text needs 101 tokens.* context is 64"):
        run_stages(
            scratch, ["prompts"], {"prompts": {"a": {"text": " the" * 100, "answer": " the"}}}
        )


@pytest.mark.parametrize("nothing", [None, {}])
def test_no_prompts_give_a_report_without_that_section(scratch, nothing):
    assert "## Prompts" in (scratch / "reports/report.md").read_text()
    run_stages(scratch, ["prompts", "report"], {"prompts": nothing})
    assert "## Prompts" not in (scratch / "reports/report.md").read_text()
    assert not list(scratch.glob("reports/figures/prompt_*"))


def test_an_answer_and_a_versus_that_begin_alike(scratch):
    prompt = {"text": "one of", "answer": " the cat", "versus": " the dog"}
    with pytest.raises(SystemExit, match='both begin with the token " the"'):
        run_stages(scratch, ["prompts"], {"prompts": {"a": prompt}})
