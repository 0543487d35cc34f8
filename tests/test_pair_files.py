"""Word pairs in the layouts that people publish, and the choice of their columns."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from qkov.commands.main import app
from qkov.inputs.pairs import read_pairs
from qkov.inputs.sheets import named_files
from qkov.runtime.errors import QkovError
from tests.projects import params_of, run_stages, table

PAIRS = [("man", "men"), ("foot", "feet")]
ANALOGIES = "word1,word2,word3,target\ndog,dogs,man,men\ncat,cats,foot,feet\n"


def written(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    return path


@pytest.mark.parametrize(
    ("ending", "text"),
    [
        ("csv", "word,target\nman,men\nfoot,feet\n"),
        ("csv", "question,output\nman,men\nfoot,feet\n"),
        ("csv", "target,word\nmen,man\nfeet,foot\n"),
        ("csv", "id,one,many\n-,man,men\n-,foot,feet\n"),
        ("json", '{"man": "men", "foot": "feet"}'),
        ("json", '[["man", "men"], ["foot", "feet"]]'),
        ("json", '[\n  ["man", "men"],\n  ["foot", "feet"]\n]\n'),
        ("jsonl", '["man", "men"]\n["foot", "feet"]\n'),
        ("json", '[{"one": "man", "many": "men"}, {"one": "foot", "many": "feet"}]'),
        (
            "json",
            '{"name": "plural", "templates": ["Two of {}"], "samples": [\n'
            '{"object": "men", "subject": "man"}, {"object": "feet", "subject": "foot"}]}',
        ),
        ("txt", "man men\nfoot  feet\n"),
        ("txt", "Some irregular plurals\nman -> men\nfoot: feet\n"),
    ],
)
def test_layouts(tmp_path, ending, text):
    assert read_pairs(written(tmp_path / f"a.{ending}", text)).pairs == PAIRS


WORDS = st.sampled_from(["question", "answer", "input", "output", "# a", "```", "1", "é", "a,b"])


@given(st.lists(st.tuples(WORDS, WORDS), min_size=1, max_size=4), st.sampled_from([None, 2]))
def test_no_pair_in_a_json_list_is_a_header_or_a_remark(tmp_path_factory, pairs, indent):
    file = written(tmp_path_factory.getbasetemp() / "list.json", json.dumps(pairs, indent=indent))
    assert read_pairs(file).pairs == pairs


def test_a_word_that_a_mapping_repeats_keeps_both_pairs(tmp_path):
    file = written(tmp_path / "a.json", '{"hot": "cold", "hot": "mild"}')
    assert read_pairs(file).pairs == [("hot", "cold"), ("hot", "mild")]


@pytest.mark.parametrize(
    ("ending", "text", "message"),
    [
        ("csv", ANALOGIES, "not clear which two.*word3.*relations.columns"),
        ("csv", "kind,one,many\n-,man,men\n-,foot,feet\n", "not clear which two"),
        ("json", '[["hot", ["cold", "cool"]]]', "record 1: a pair is two words"),
        ("json", '{"hot": ["cold"], "big": ["small"]}', "a pair is two words"),
        ("json", '{"train": [["a", "b"]], "test": [["c", "d"]]}', "several lists.*train.*test"),
        ("json", '[\n["a", "b"],\n["c" "d"]\n]', "line 3 is not JSON"),
        ("txt", "hot cold\nbig small\nvery wet dry\n", "line 3"),
    ],
)
def test_what_is_unclear_is_not_guessed(tmp_path, ending, text, message):
    with pytest.raises(QkovError, match=message):
        read_pairs(written(tmp_path / f"a.{ending}", text))


def test_whatever_is_not_read_is_named(tmp_path, capsys):
    file = written(tmp_path / "a.csv", "Verbs\ngo,went,gone\n# see,saw,seen\n```,code,x\n")
    assert read_pairs(file).pairs == [("go", "went"), ("```", "code")]
    said = capsys.readouterr().err
    assert "a.csv, line 1 is passed over as a title: ['Verbs']" in said
    assert "a.csv, line 3 is passed over as a remark" in said
    assert "columns 1 and 2 are read" in said


@pytest.mark.parametrize("columns", [("Word3", "target"), (3, 4)])
def test_chosen_columns_count_in_the_files_that_have_them(tmp_path, columns):
    written(tmp_path / "wide.csv", ANALOGIES)
    written(tmp_path / "plain.csv", "man,men\nfoot,feet\n")
    choice = {"source": columns[0], "output": columns[1]}
    params = params_of("relations", path=str(tmp_path), columns=choice)
    assert params.relations() == {"plain": PAIRS, "wide": PAIRS}
    (tmp_path / "wide.csv").unlink()
    with pytest.raises(QkovError, match=r"relations\.columns names .* no file"):
        params.relations()


def test_a_query_can_choose_columns(scratch, monkeypatch):
    monkeypatch.chdir(scratch)
    written(scratch / "a.csv", "x,y,z\nof,the,and\nof,in,to\n")
    ask = ["query", "--pairs", "a.csv", "--head", "L0H0", "--json", "--source-column", "z"]
    rows = json.loads(CliRunner().invoke(app, [*ask, "--output-column", "2"]).stdout)
    assert {(row["source"], row["token"]) for row in rows} == {(" and", " the"), (" to", " in")}
    assert "Give both" in str(CliRunner().invoke(app, ask).exception)


def test_one_source_is_no_relation(scratch):
    written(scratch / "a.csv", "of,the\nof,in\n")
    run_stages(scratch, ["relations"], {"relations.path": "a.csv"})
    assert table(scratch, "relations/heads").empty
    assert table(scratch, "relations/pairs")["used"].tolist() == [False, False]


def test_a_published_folder_s_notes_and_spreadsheets_are_passed_over(tmp_path):
    read = {"ioi/gpt2": "ioi/gpt2.csv", "sva/gpt2": "sva/gpt2.csv", "task": "task.csv"}
    others = ["task.xlsx", "~$task.xlsx", "ioi/data_source.txt", "sva/data_source.txt", "README"]
    for name in [*read.values(), *others]:
        written(tmp_path / name, "a,b\n")
    assert named_files(tmp_path, "") == {name: tmp_path / file for name, file in read.items()}
    written(tmp_path / "task.json", "[]")
    with pytest.raises(QkovError, match="same name"):
        named_files(tmp_path, "")
