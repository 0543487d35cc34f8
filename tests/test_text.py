"""Users' text: read however it was saved, and shown without turning into markup."""

import html
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from qkov.analyses.corpus.scan import scan
from qkov.circuits.vocabulary import Vocabulary
from qkov.inputs import text as text_module
from qkov.inputs.documents import read_blocks
from qkov.inputs.text import text_files
from qkov.params.reading import read_yaml
from qkov.report.markdown import tidy
from qkov.report.tokens import code, visible
from qkov.runtime.errors import QkovError
from tests.made_models import write_tokenizer
from tests.projects import run_stages

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
TEXT = "Café au lait, “twice”.\nA second line 🙂\n"
awkward = st.text(
    st.sampled_from("ab |`\\<>&$*_[]~\n\t\r␣↵\x1b\u202e\u200b漢"), min_size=1, max_size=8
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(tmp_path, encoding, newline):
    (tmp_path / "a.txt").write_text(TEXT, encoding, newline=newline)
    assert "".join(read_blocks(tmp_path / "a.txt")) == TEXT


def test_hidden_and_empty_files_are_passed_over(tmp_path):
    (tmp_path / ".git").mkdir()
    for name, content in {".git/x": "a", ".hidden": "a", "empty": ""}.items():
        (tmp_path / name).write_text(content)
    with pytest.raises(QkovError, match="holds no text"):
        text_files(tmp_path, "corpus.path")
    (tmp_path / "a.txt").write_text("a")
    assert text_files(tmp_path, "corpus.path") == [tmp_path / "a.txt"]


@given(st.text("ab \n", max_size=60))
def test_blocks_are_bounded_and_lose_nothing(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "blocks.txt"
    path.write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_module, "BLOCK_CHARACTERS", 8)
        blocks = list(read_blocks(path))
    assert "".join(blocks) == text
    assert all(len(block) <= 24 for block in blocks)


def test_all_tokens_are_counted_and_windows_are_spread(tmp_path):
    vocabulary = Vocabulary(write_tokenizer(tmp_path), 0)
    (tmp_path / "a.txt").write_text(" the" * 40_000 + " and" * 40_000)
    found = scan([tmp_path / "a.txt"], vocabulary, 10, 6)
    the, and_ = vocabulary.encode(" the and")
    assert (found.counts[the], found.counts[and_], found.counts.sum()) == (40_000, 40_000, 80_000)
    assert np.array(found.windows)[:, 0].tolist() == [the] * 3 + [and_] * 3


@given(awkward, st.booleans())
def test_any_token_stays_one_literal_cell(token, spaces):
    page = MARKDOWN.render(tidy(f"| a | b |\n| --- | --- |\n| {code(token, spaces)}\n  | end |"))
    cell, end = re.findall(r"<td>(.*?)</td>", page)
    inner = re.fullmatch(r"<code>([^<>]*)</code>", cell)[1]
    assert (html.unescape(inner), end) == (visible(token, spaces), "end")
    assert visible(token).isprintable()


@given(awkward, awkward)
def test_different_tokens_look_different(a, b):
    assert (visible(a) == visible(b)) == (a == b)


@pytest.mark.slow
def test_awkward_text_in_the_report_and_its_figures(scratch):
    text = "<script>alert(1)</script> | `x` $\\frac{$ 漢字 🙂\n# not a title"
    run_stages(
        scratch, ["prompts", "report"], {"prompts": {"../<b>$": {"text": text, "answer": "|"}}}
    )
    page = MARKDOWN.render((scratch / "reports/report.md").read_text("utf-8"))
    assert "<script" not in page
    assert "<b>" not in page
    assert page.count("<h1>") == 1
    figures = {(scratch / "reports" / source) for source in re.findall(r'<img src="(.*?)"', page)}
    assert figures == set(scratch.glob("reports/figures/*"))


@pytest.mark.slow
def test_a_figure_is_redrawn_only_if_its_data_changed(scratch):
    before = {file.name: file.stat().st_ino for file in scratch.glob("reports/figures/*")}
    (name,) = (name for name in before if name.startswith("prompt_"))
    prompt = read_yaml(scratch / "params.yaml")["prompts"][name[7:-4]]
    changed = {name[7:-4]: prompt | {"text": f"So: {prompt['text']}"}}
    run_stages(scratch, ["prompts", "report"], {"prompts": changed})
    after = {file.name: file.stat().st_ino for file in scratch.glob("reports/figures/*")}
    assert {name for name in before if before[name] != after[name]} == {name}
