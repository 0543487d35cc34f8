"""Ranges and stretches in templates, and the tasks that are shipped."""

import json
import operator

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer

from qkov.circuits.vocabulary import Vocabulary
from qkov.inputs.task_files import read_task
from qkov.inputs.tasks import encode_task
from qkov.runtime.errors import QkovError
from tests.projects import ROOT

COMPARISONS = {
    "after": operator.gt,
    "from": operator.ge,
    "before": operator.lt,
    "up_to": operator.le,
}
MONTHS = {"month": ["May", "June", "July"]}
SHIPPED = ("ioi", "greater-than", "pronoun")


def task_of(folder, words, answer, text="{month}", rows=16):
    template = {"text": text, "contrast": "x", "answer": answer, "versus": "y"}
    file = folder / "a.yaml"
    file.write_text(json.dumps({"rows": rows, "words": words, "templates": [template]}))
    return read_task("a", file)


@given(
    first=st.integers(0, 110),
    length=st.integers(3, 12),
    width=st.integers(1, 4),
    keys=st.sets(st.sampled_from(list(COMPARISONS)), max_size=2),
)
def test_a_stretch_of_a_range_is_what_arithmetic_gives(
    tmp_path_factory, first, length, width, keys
):
    numbers = range(first, first + length)
    bounds = dict(zip(sorted(keys), ("{n1}", "{n2}"), strict=False))
    words = {"n": f"{first:0{width}}..{numbers[-1]}"}
    task = task_of(tmp_path_factory.mktemp("task"), words, {"each": " {n}.", **bounds}, "{n1} {n2}")
    assert task.lines
    for line in task.lines:
        drawn = list(zip(bounds, map(int, line.cells.text.split()), strict=False))
        expected = [n for n in numbers if all(COMPARISONS[key](n, bound) for key, bound in drawn)]
        assert expected
        assert line.cells.answer == tuple(f" {n:0{width}}." for n in expected)


def test_words_go_in_the_list_s_order_and_an_empty_set_is_passed_over(tmp_path):
    task = task_of(tmp_path, MONTHS, {"each": " {month}", "after": "{month}"})
    assert {line.cells.text: line.cells.answer for line in task.lines} == {
        "May": (" June", " July"),
        "June": (" July",),
    }


@pytest.mark.parametrize(
    ("words", "answer", "message"),
    [
        ({"month": "12..1"}, "a", "words.month has 12..1, but a range counts upwards"),
        ({"month": "1-12"}, "a", "words.month must be a list of words.*or a range"),
        ({"month": "0..999999999"}, "a", "1,000,000,000 numbers in ranges, but the limit"),
        (MONTHS, {"after": "{month}"}, "answer needs the key each"),
        (MONTHS, {"each": "{month}", "upto": "May"}, "Did you mean up_to"),
        (MONTHS, {"each": "{month}", "after": 5}, "after, which has the number 5.*in quotes"),
        (MONTHS, {"each": "month"}, 'each: "month", with 0 slots'),
        (MONTHS, {"each": "{day}"}, "there is no list words.day"),
        (MONTHS, {"each": "{month}", "after": " May"}, '" May", which is not in words.month'),
        (MONTHS, {"each": "{month}", "after": "July"}, "makes no rows"),
        ({"month": "1..99999"}, {"each": "{month}" + "x" * 300}, "more than the limit"),
    ],
)
def test_mistakes(tmp_path, words, answer, message):
    with pytest.raises(QkovError, match=f"a.yaml.*{message}"):
        task_of(tmp_path, words, answer)


def test_the_manual_s_years(tmp_path):
    page = (ROOT / "docs/patching.md").read_text("utf-8")
    (tmp_path / "a.yaml").write_text(page.split("```yaml\n")[2].split("```")[0])
    text, _, answer, versus = read_task("a", tmp_path / "a.yaml").lines[0].cells
    assert versus + answer == tuple(f"{year:02}" for year in range(100))
    assert f" 17{versus[-1]} to" in text


def shipped(name, vocabulary):
    return encode_task(read_task(name, ROOT / f"data/tasks/{name}.yaml"), vocabulary, 128)


@pytest.mark.parametrize("name", SHIPPED)
def test_gpt2_can_spell_the_shipped_tasks(gpt2, name):
    rows, problems = shipped(name, Vocabulary.load(gpt2 / "data/factor"))
    assert (len(rows), problems) == (144, [])
    assert max(row.tail_length for row in rows) <= 5


def test_rows_that_spares_replace_are_named_once(tmp_path):
    vocabulary = Vocabulary(Tokenizer.from_file(str(ROOT / "models/tiny-2l/tokenizer.json")), 0)
    rows, problems = shipped("ioi", vocabulary)
    assert (len(rows), len(problems)) == (144, 1)

    never_fits = "  - {text: a, contrast: a a, answer: b, versus: c}\n"
    (tmp_path / "a.yaml").write_text((ROOT / "data/tasks/ioi.yaml").read_text() + never_fits)
    _, problems = encode_task(read_task("a", tmp_path / "a.yaml"), vocabulary, 128)
    assert [problem["place"].endswith("template 7") for problem in problems].count(True) == 1
    assert len(problems) == 2
