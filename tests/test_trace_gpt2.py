"""GPT-2's traces find the published heads. `make published` has all ten sentences."""

import re

import pytest

from published.gpt2_traces import SENTENCES
from qkov.analyses.prompts.trace import mlps, tracing
from qkov.api import Circuits
from tests.made_models import ROOT


@pytest.fixture(scope="module")
def circuits(gpt2):
    return Circuits(gpt2)


@pytest.fixture
def one_word(circuits, monkeypatch):
    """A trace of the given word, without the time that the other words and the MLPs take."""
    monkeypatch.setattr("qkov.api.tracing.word_drops", lambda _: {})
    monkeypatch.setattr(tracing, mlps.mlp_rows.__name__, lambda *_: ([], []))
    return circuits.trace


def test_the_published_heads_are_among_the_first_steps(one_word):
    text, answer, word, heads = SENTENCES["pronoun"]
    steps = one_word(text, answer, word=word).steps[:12]
    assert set(heads) <= set(steps["component"])
    assert steps["kept"].iloc[7] >= 0.75


def test_a_name_is_relayed_to_its_last_token(one_word):
    trace = one_word(
        *SENTENCES["fact"][:2], " football", word="LeBron James", contrast="Eli Manning"
    )
    james = trace.tokens.index(" James")
    stream = trace.layers(positions=[james])[james]
    assert stream[[0, 1]].tolist() == pytest.approx([0.43, 0.88], abs=0.02)


def test_the_readme_s_example_is_printed_so(circuits):
    readme = (ROOT / "README.md").read_text("utf-8")
    text, shown = re.search(r'\$ qkov explain "(.*?)"\n(.*?)```', readme, re.DOTALL).groups()
    trace = circuits.trace(text)
    number = r"[+-]?\d+\.\d+|\d+(?=%)"
    printed = "Model: gpt2\n\n" + repr(trace).partition("\nWords  ")[0]
    assert re.sub(number, "#", printed) == re.sub(number, "#", shown)
    ours, theirs = (list(map(float, re.findall(number, one))) for one in (printed, shown))
    assert ours == pytest.approx(theirs, rel=0.02, abs=0.011)
