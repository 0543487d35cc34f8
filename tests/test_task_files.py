"""Tasks in the layouts that people publish, templates, and the notes on doubtful answers."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qkov.circuits.vocabulary import Vocabulary
from qkov.inputs.sheets import list_in
from qkov.inputs.task_files import read_task
from qkov.inputs.tasks import COLUMNS, encode_task, space_hints
from qkov.runtime.errors import QkovError
from tests.made_models import write_tokenizer
from tests.projects import params_of
from tests.test_pair_files import written

HEADER = "text,contrast,answer,versus\n"
TABS = HEADER.replace(",", "\t")
EAP_IG = (
    ",clean,corrupted,corrupted_hard,correct_idx,incorrect_idx\n"
    '8,"Ann, Bob: Bob","Ann, Bob: Sue","Ann, Bob: Ann",14235,16753\n'
)


def cells_of(folder, ending, text):
    return [line.cells for line in read_task("a", written(folder / f"a.{ending}", text)).lines]


@pytest.mark.parametrize(
    ("ending", "text", "cells"),
    [
        ("csv", EAP_IG, ("Ann, Bob: Bob", "Ann, Bob: Sue", (14235,), (16753,))),
        (
            "csv",
            "clean,corrupted,clean_answer_idx,corrupted_answer_idx,label\na,b,673,339.0,0\n",
            ("a", "b", (673,), (339,)),
        ),
        (
            "csv",
            "clean,answers,answers_idx,corrupted,corrupted_answers_idx\n"
            "a,\"['x', 'y']\",\"[5, 6]\",b,[7]\n",
            ("a", "b", (5, 6), (7,)),
        ),
        (
            "json",
            '{"seq_labels": ["x"], "word_idxs": {"x": 0}, "prompts": [\n'
            '{"clean": "a", "corrupt": "b", "answers": ["08", "09"], "wrong_answers": [" c"]}]}',
            ("a", "b", ("08", "09"), (" c",)),
        ),
        (
            "csv",
            HEADER + "a,b,[\" king\"],\"[' c', ' d']\"\n",
            ("a", "b", (" king",), (" c", " d")),
        ),
        ("csv", HEADER + "a,b,[0],[]\n", ("a", "b", "[0]", "[]")),
        ("csv", HEADER + "# a,# b, c, d\n", ("# a", "# b", " c", " d")),
        ("csv", HEADER + "```py,```js, c, d\n", ("```py", "```js", " c", " d")),
        ("csv", HEADER + 'a,"b" ," c"," d" \n', ("a", "b ", " c", " d ")),
        (
            "jsonl",
            '{"text": "# a", "contrast": "```", "answer": [" king"], "versus_id": [3, 4]}',
            ("# a", "```", (" king",), (3, 4)),
        ),
        ("tsv", TABS + '"Go," she said\tb\tc\td\n', ('"Go," she said', "b", "c", "d")),
        ("tsv", TABS + '"a ""b"""\tb\t" c"\td\n', ('a "b"', "b", " c", "d")),
        (
            "yaml",
            "words: {n: [x]}\n"
            "templates: [{text: a, contrast: b, answer: [' {n}', y], versus_id: 7}]",
            ("a", "b", (" x", "y"), (7,)),
        ),
    ],
)
def test_layouts(tmp_path, ending, text, cells):
    assert cells_of(tmp_path, ending, text) == [cells]


def test_some_rows_may_give_text_and_others_ids(tmp_path):
    rows = {"text": "a", "contrast": "b", "answer": [" c", None], "answer_id": [None, 7]}
    pd.DataFrame(rows | {"versus": [[" d", " e"], [" f"]]}).to_parquet(tmp_path / "a.parquet")
    answers = [line.cells[2:] for line in read_task("a", tmp_path / "a.parquet").lines]
    assert answers == [(" c", (" d", " e")), ((7,), (" f",))]


@given(st.lists(st.text("a '\",[]\\\né", max_size=4), max_size=4) | st.lists(st.integers(0, 99)))
def test_a_list_is_read_however_it_was_printed(items):
    for printed in (json.dumps(items), repr(items), str(np.array(items))):
        assert list_in(printed) == items


def test_chosen_columns_count_in_the_files_that_have_them(tmp_path):
    written(tmp_path / "a.csv", EAP_IG)
    written(tmp_path / "b.csv", "text,contrast,city,versus\na,b,12, d\n")
    columns = {"contrast": "Corrupted_hard", "answer_id": "city"}
    tasks = params_of("patching", path=str(tmp_path), columns=columns).tasks()
    assert [task.lines[0].cells[1:3] for task in tasks] == [
        ("Ann, Bob: Ann", (14235,)),
        ("b", (12,)),
    ]
    with pytest.raises(QkovError, match=r"patching\.columns\.text is 'prompt', but no task"):
        params_of("patching", path=str(tmp_path), columns=columns | {"text": "prompt"}).tasks()


def test_whatever_is_not_read_is_named(tmp_path, capsys):
    text = f"My task\n{HEADER}# easy ones, first\na,b\xa0b,c,d\n{HEADER}```\n"
    assert cells_of(tmp_path, "csv", text) == [("a", "b\xa0b", "c", "d")]
    said = capsys.readouterr().err
    assert [number for number in range(1, 7) if f"line {number} is passed" in said] == [1, 3, 5, 6]
    assert "has no-break spaces" in said


def test_stray_quotes_swallow_no_row_without_a_word(tmp_path, capsys):
    rows = [('"a', "b", "c", "d"), ("e", "f", "g", "h")]
    assert cells_of(tmp_path, "tsv", TABS + "\n".join(map("\t".join, rows))) == rows
    assert "a.tsv, line 2 is not quoted as in CSV" in capsys.readouterr().err
    cells_of(tmp_path, "csv", HEADER + 'a,b,",d\ne,f,",h\n')
    assert "a.csv, line 2: quotes join several lines" in capsys.readouterr().err


def template(text, words="{name: [Ann, Bob]}", rows=1):
    cells = {"text": text, "contrast": text, "answer": "a", "versus": "b"}
    return f"rows: {rows}\nwords: {words}\ntemplates: [{json.dumps(cells)}]"


@pytest.mark.parametrize(
    ("ending", "text", "message"),
    [
        ("csv", HEADER + 'a,b,c,d\n"e,f,g,h\ni,j,k,l\n', "line 3: a cell starts with a quote"),
        ("csv", HEADER + '"Go," she said,b,c,d\n', "line 2: a cell starts with a quote"),
        ("csv", "clean,corrupted,correct_idx\na,b,1\n", "called versus.*patching.columns"),
        ("csv", "text,contrast,answer_id,versus\na,b,Amy,c\n", "line 2: answer_id has 'Amy'"),
        ("csv", 'text,contrast,answer_id,versus\na,b,"14,235",c\n', "must be a token's id"),
        ("csv", "text,contrast,answer_id,versus\na,b,14.000,c\n", "must be a token's id"),
        (
            "json",
            '[{"text": [{"role": "user"}], "contrast": "b", "answer": "c", "versus": "d"}]',
            "record 1: text has .* a role and a content",
        ),
        ("yaml", template("{ name2 }"), r"template 1 has spaces in \{ name2 \}\. Write \{name2\}"),
        ("yaml", template('f"{x}"'), r"write \{\{x\}\}"),
        ("yaml", "templates: [{text: a, contrast: b, answer: c}]", "either versus or versus_id"),
        ("yaml", template("x" * 6000, rows=2000), "more than the limit"),
    ],
    ids=range(11),
)
def test_mistakes(tmp_path, ending, text, message):
    with pytest.raises(QkovError, match=f"a.{ending}.*{message}"):
        cells_of(tmp_path, ending, text)


@pytest.mark.parametrize(
    ("text", "filled"),
    [
        ('print(f"{{x}}")', 'print(f"{x}")'),
        ("{place1} to {place2}", "Rome to Oslo"),
        ('{"a": {"b": {first-name}}} { } {{place1}}', '{"a": {"b": Ann}} { } {Rome}'),
    ],
)
def test_braces_in_templates(tmp_path, text, filled):
    words = "{place1: [Rome], place2: [Oslo], first-name: [Ann]}"
    (cells,) = cells_of(tmp_path, "yaml", template(text, words))
    assert cells.text == filled


def test_spare_rows_do_not_count_against_the_limit(tmp_path):
    words = json.dumps({"n": [f"w{number}" for number in range(100)]})
    long_rows = template("{n1} {n2} " + "x" * 2000, words, rows=500)
    assert len(cells_of(tmp_path, "yaml", long_rows)) >= 500


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    return Vocabulary(write_tokenizer(tmp_path_factory.mktemp("tokenizer")), 0)


def one_row(folder, **cells):
    record = dict(zip(COLUMNS, ["one of", "one in", " the", " and"], strict=True)) | cells
    return read_task("a", written(folder / "a.jsonl", json.dumps(record)))


@pytest.mark.parametrize(
    ("cells", "left_out", "message"),
    [
        (
            {"answer": 142},
            False,
            'is scored as "1". If it is a token\'s id, call the column answer_id',
        ),
        ({"answer": 142, "versus": 157}, True, "call the column answer_id"),
        ({"answer": None, "answer_id": 14235}, True, "this model's are from 0 to 599"),
        ({"answer": "😀", "versus": "😢"}, True, "differ only within a character. Choose"),
        ({"answer": " 😀", "versus": " 😢"}, True, "differ only within a character. Choose"),
        ({"answer": "猫", "versus": "水"}, False, "part of a character"),
        ({"answer": [" of", " and"]}, True, 'answer (" and") and versus (" and") begin with'),
        ({"answer": []}, True, "answer is empty"),
    ],
)
def test_doubtful_answers(tmp_path, vocabulary, cells, left_out, message):
    rows, (problem,) = encode_task(one_row(tmp_path, **cells), vocabulary, 64)
    assert (problem["left_out"], len(rows)) == (left_out, 1 - left_out)
    assert message in problem["problem"]
    assert "Move what they share" not in problem["problem"] or "answer_id" in message


def test_an_answer_may_run_on_from_the_text(tmp_path, vocabulary):
    year = one_row(tmp_path, text="the year 17", contrast="the year 18", answer="38", versus="01")
    assert encode_task(year, vocabulary, 64)[1] == []
    assert space_hints(year, SimpleNamespace(pieces=lambda word: [word])) == []
    word = one_row(tmp_path, answer="the")
    assert encode_task(word, vocabulary, 64)[1] == []
    (hint,) = space_hints(word, vocabulary)
    assert 'Did you mean " the"?' in hint["problem"]


def test_a_set_counts_each_first_token_once(tmp_path, vocabulary):
    task = one_row(tmp_path, answer=[" the", " of", " the cat"])
    (row,), _ = encode_task(task, vocabulary, 64)
    assert row.answer == vocabulary.encode(" the of")


@pytest.mark.parametrize(
    ("text", "starts"),
    [
        ("{a1} and {a2}, {a1} to", {"a1": "Zoë", "a2": "Zoë and Zoë"}),
        ("<|BOS|>{{x}} of the {b}", {"b": "{x} of the king"}),
        ("{{b}}  {c}\n{b}", {"b": "{king", "c": "{king}  猫"}),
    ],
)
def test_a_slot_s_place_is_the_last_token_of_its_first_use(tmp_path, vocabulary, text, starts):
    words = "{a1: [Zoë], a2: [Zoë], b: [king], c: [猫]}"
    task = read_task("a", written(tmp_path / "a.yaml", template(text, words)))
    (row,), _ = encode_task(task, vocabulary, 64)
    assert {name: vocabulary.text_of(row.text[: at + 1]) for name, at in row.slots} == starts
    assert encode_task(one_row(tmp_path), vocabulary, 64)[0][0].slots == ()


def test_a_chat_is_quoted_as_it_is_run(tmp_path):
    tokenizer = write_tokenizer(tmp_path)
    tokenizer.add_special_tokens(["<|end|>"])
    vocabulary = Vocabulary(tokenizer, 0)
    for text in ("<|BOS|>user one<|end|><|BOS|>me", "plain text"):
        assert vocabulary.text_of(vocabulary.prompt(text, 64, "text")) == text
