"""Probabilities and pushes, against a plain forward pass."""

import pytest
import torch

from qkov.core.vocabulary import Vocabulary
from qkov.core.weights import Weights
from qkov.models.run.model import Runner
from qkov.models.run.pushes import pushes
from tests.made_models import legacy_state, plain_logits
from tests.projects import run_stages, table


def ids_of(folder, prompt, part):
    tokens = table(folder, "prompts/tokens")
    return tokens.loc[(tokens["prompt"] == prompt) & (tokens["part"] == part), "token_id"].tolist()


def test_pushes_sum_to_the_logit_and_pieces_multiply(small):
    totals = table(small, "prompts/attribution").groupby("prompt")["push"].sum()
    summary = table(small, "prompts/summary")
    assert len(summary) == 5
    for row in summary.itertuples():
        text, answer = (ids_of(small, row.prompt, part) for part in ("text", "answer"))
        logits = plain_logits(legacy_state(), text + answer)[len(text) - 1 : -1]
        assert totals[row.prompt] == pytest.approx(float(logits[0, answer[0]]), abs=1e-4)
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


def test_attention_changes_the_size_of_pushes_and_not_their_ratio(small):
    """The article's case: OV entries 2 and 6, read with attention 0.5 and then 0.8."""
    weights = Weights.load(small / "data/factor")
    trace = Runner(weights)([0, 5, 9])
    trace.pattern[0][0, -1, 1] = 1
    unit = [float(pushes(weights, trace, out).heads[0, 0, 1]) for out in (1, 2)]
    weights.W_U[:, 1:3] *= torch.tensor([2, 6]) / torch.tensor(unit)
    for attention, expected in ((0.5, [1.0, 3.0]), (0.8, [1.6, 4.8])):
        trace.pattern[0][0, -1, 1] = attention
        found = [float(pushes(weights, trace, out).heads[0, 0, 1]) for out in (1, 2)]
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
