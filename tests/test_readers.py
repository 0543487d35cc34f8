"""Tasks, pairs, corpora and YAML, however they were saved. Limits are met quickly."""

import csv
import gzip
import io
import json
import os
import random
import zlib
from contextlib import suppress

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qkov.inputs import documents
from qkov.inputs.documents import corpus_size, read_blocks
from qkov.inputs.pairs import read_pairs
from qkov.inputs.task_files import read_task
from qkov.inputs.text import read_text, text_files
from qkov.params.reading import read_yaml
from qkov.runtime.errors import QkovError
from tests.projects import run_stages, table

PAIRS = [("France", "Paris"), ("Österreich", "Wien"), ("a, b", "c"), ("first", "second")]
SEPARATORS = st.sampled_from(",;\t|")
DOCUMENTS = st.lists(
    st.text('ab ,;\t|"\n#é', max_size=12).map(lambda x: f"# One {x} and two\n"),
    min_size=1,
    max_size=5,
)


def saved(path, rows, separator=",", encoding="utf-8", zipped=False):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(rows)
    content = text.getvalue().encode(encoding)
    path.write_bytes(gzip.compress(content) if zipped else content)
    return path


def pairs_of(folder, text, header=None):
    (folder / "pairs.csv").write_text(text, "utf-8")
    return read_pairs(folder / "pairs.csv", header).pairs


@given(
    SEPARATORS,
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sets(st.sampled_from(["title", "header", "index", "notes", "blank", "gzip"])),
)
def test_pairs_however_they_are_saved(tmp_path_factory, separator, encoding, has):
    rows = [("COUNTRY", "Capital")] * ("header" in has) + PAIRS[: 3 + ("header" in has)]
    if "index" in has:
        rows = [("" if row[0] == "COUNTRY" else n, *row) for n, row in enumerate(rows)]
    if "notes" in has:
        rows = [(*row, "a note") for row in rows]
    if "blank" in has:
        rows = [x for row in rows for x in (row, [""] * len(row))]
    rows = [["My capitals", ""], []] * ("title" in has) + rows
    file = tmp_path_factory.getbasetemp() / "pairs.CSV"
    found = read_pairs(saved(file, rows, separator, encoding, "gzip" in has))
    assert found.pairs == PAIRS[: 3 + ("header" in has)]


@pytest.mark.parametrize(
    "text",
    [
        "'man','woman'\n'king','queen'\n",
        "“man”, “woman”\n‘king’, ‘queen’\n",
        ",male,female\n0,man,woman\n1,king,queen\n",
        ",0,1\n0,man,woman\n1,king,queen\n",
        "male,female,count\nman,woman,12\nking,queen,3\n",
        "word,target\nman,woman\nking,queen\n",
        "male,target,count\nman,woman,12\nking,queen,3\n",
        "kind,output,source\nx,woman,man\ny,queen,king\n",
        "Words, 2024\nword1,word2\nman,woman\nking,queen\n",
        "Gender\n```\nman\twoman\nking\tqueen\n```\n",
        ",man,woman\n,king,queen\n",
    ],
)
def test_pairs_as_people_type_and_export_them(tmp_path, text):
    assert pairs_of(tmp_path, text) == [("man", "woman"), ("king", "queen")]


def test_a_row_that_looks_like_a_header_drops_nothing_and_a_header_can_be_declared(scratch):
    text = "one,two\nfirst,second\n"
    assert pairs_of(scratch, text) == [("one", "two"), ("first", "second")]
    run_stages(scratch, ["relations"], {"relations.path": "pairs.csv", "relations.header": True})
    assert table(scratch, "relations/pairs")["source"].tolist() == [" first"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\nc\n", "line 2"),
        ("a,b\nman,,time\n", "line 2"),
        ("a,b\n,night,time\n", "line 2"),
        ("man,,time\n,night,time\n", "line 1"),
        (",night,time\nday,light,x\n", "line 1"),
        ("France,\nJapan,Tokyo\n", "line 1"),
        ("one\ntwo\n", "line 1"),
        ("source,output\n", "no pairs"),
        ("", "no pairs"),
        pytest.param("a,b\n" * 5001, "limit of 5,000", id="one too many"),
    ],
)
def test_bad_pairs(tmp_path, text, message):
    with pytest.raises(QkovError, match=f"pairs.csv.*{message}"):
        pairs_of(tmp_path, text)


@given(DOCUMENTS, SEPARATORS, st.sampled_from(["csv", "CSV.gz", "jsonl.gz", "json", "Parquet"]))
def test_a_corpus_in_a_table_is_its_text(tmp_path_factory, texts, separator, ending):
    file = tmp_path_factory.getbasetemp() / f"corpus.{ending}"
    records = [{"id": n, "Text": x, "title": "A few other words"} for n, x in enumerate(texts)]
    if ending == "Parquet":
        pd.DataFrame(records).to_parquet(file)
    elif ending == "json":
        file.write_text(json.dumps(records, indent=2))
    elif ending == "jsonl.gz":
        file.write_bytes(gzip.compress("\n".join(map(json.dumps, records)).encode()))
    else:
        rows = [["An export"], [], list(records[0]), *(x.values() for x in records)]
        saved(file, rows, separator, "utf-8-sig", ending.endswith("gz"))
    assert "".join(read_blocks(file)) == "".join(texts)


def test_a_corpus_gives_the_same_counts_from_any_kind_of_file(scratch):
    before = table(scratch, "corpus_stats/frequencies")["count"]
    for n, file in enumerate(sorted((scratch / "data/corpus").rglob("*.txt"))):
        rows = pd.DataFrame({"story": [file.read_text("utf-8")]})
        file.unlink()
        [rows.to_csv, rows.to_parquet][n % 2](file.with_suffix([".csv.gz", ".parquet"][n % 2]))
    run_stages(scratch, ["corpus"])
    assert table(scratch, "corpus_stats/frequencies")["count"].equals(before)


@pytest.mark.parametrize("row", ["a b, c d,  are,  is", 'a b, "c d", " are", " is"'])
def test_a_space_after_every_separator_is_not_an_answer_s_own(tmp_path, row):
    (tmp_path / "a.csv").write_text(f'text, contrast, answer, versus\n{row}\n"e, f", g, h, i\n')
    cells = [list(line.cells) for line in read_task("a", tmp_path / "a.csv").lines]
    assert cells == [["a b", "c d", " are", " is"], ["e, f", "g", "h", "i"]]


def test_two_text_columns_are_settled_by_a_key(tmp_path):
    file = saved(tmp_path / "a.csv", [["Q", "A"], ["What is it called?", "It has no name."]])
    with pytest.raises(QkovError, match=r"several text columns.*corpus\.column.*'Q', 'A'"):
        list(read_blocks(file))
    assert list(read_blocks(file, "a")) == ["It has no name.\n"]
    with pytest.raises(QkovError, match="no one column 'B'"):
        list(read_blocks(file, "B"))


def test_a_column_of_text_with_no_header_loses_no_row(tmp_path):
    texts = ["The first line, with a comma.", "And a second one."]
    assert "".join(read_blocks(saved(tmp_path / "a.csv", zip(texts)))).splitlines() == texts


CHAT = [{"role": "user", "content": "What is it called?"}]


@pytest.mark.parametrize("value", [CHAT, [464, 3290, 318]], ids=["chat", "ids"])
@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
def test_a_corpus_of_messages_or_ids_is_refused_by_name(tmp_path, ending, value):
    rows = pd.DataFrame({"n": [1, 2], "turns": [value, value]})
    write = {"csv": rows.to_csv, "parquet": rows.to_parquet}.get(ending)
    file = tmp_path / f"a.{ending}"
    if write:
        write(file)
    else:
        rows.to_json(file, orient="records", lines=True)
    with pytest.raises(QkovError, match=r"column 'turns' has .* chat messages or token ids"):
        list(read_blocks(file))


def test_a_corpus_s_rows_that_give_no_text_are_named(tmp_path, capsys):
    (tmp_path / "a.csv").write_text("An export\nid,text\n1,\n2,Some\xa0few\xa0words\n", "utf-8")
    assert list(read_blocks(tmp_path / "a.csv")) == ["Some\xa0few\xa0words\n"]
    said = capsys.readouterr().err
    assert "line 1 is passed over as a title" in said
    assert "line 3 is passed over as having no text" in said
    assert "has no-break spaces" in said


def test_a_corpus_in_tsv_keeps_its_quotes(tmp_path):
    texts = ['"Go," she said at once.', '"It is never closed', "And one more row."]
    (tmp_path / "a.tsv").write_text("".join(f"{text}\t1\n" for text in ["text", *texts]))
    assert "".join(read_blocks(tmp_path / "a.tsv")).splitlines() == texts


def test_windows_1252_is_read_with_a_note_however_late_it_shows(tmp_path, capsys):
    text = "plain\n" * 20_000 + "“Café”\n"
    (tmp_path / "a.txt").write_bytes(text.encode("cp1252"))
    assert corpus_size([tmp_path / "a.txt"], None, "corpus.path") == len(text)
    assert "a.txt is not UTF-8, so it is read as Windows-1252" in capsys.readouterr().err
    assert "".join(read_blocks(tmp_path / "a.txt")) == text


@pytest.mark.parametrize("text", ["é", "café,thé\n", "Größe,Maß\nÄpfel,Öl\n", "It’s — fine…"])
def test_short_windows_1252(tmp_path, text):
    (tmp_path / "a.txt").write_bytes(text.encode("cp1252"))
    assert read_text(tmp_path / "a.txt") == text


AWKWARD = "a {};\n\t\x1b\x7f\x85\xa0éÃ©\u200b\u202e\ufffd\ue000я漢🙂"


@given(
    st.sampled_from(["", "# coding: cp1252\n", "%PDF-", "+/v8", "\x1b[0m", "x" * 254]),
    st.text(st.sampled_from(list(AWKWARD))),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
)
def test_unicode_is_read_as_it_is_whatever_it_holds(tmp_path_factory, start, text, encoding):
    file = tmp_path_factory.getbasetemp() / "unicode.txt"
    file.write_bytes((start + text).encode(encoding))
    assert read_text(file) == start + text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_either_byte_order_in_a_long_file(tmp_path, encoding):
    text = ("plain " * 100 + "é🙂\n") * 300
    (tmp_path / "a.txt").write_bytes(f"\ufeff{text}".encode(encoding))
    assert read_text(tmp_path / "a.txt") == text


PACKED = zlib.compress(random.Random(0).randbytes(500))  # what such formats are mostly made of
UNREADABLE = "cannot be read as text.*a PDF, an image or an Excel file.*another encoding.*UTF-8"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"%PDF-1.7\nstream\n" + PACKED, UNREADABLE),
        (b"\x89PNG\r\n\x1a\n\0" + PACKED, UNREADABLE),
        (b"PK\3\4\0" + PACKED, UNREADABLE),
        ("こんにちは、世界。".encode("shift_jis"), UNREADABLE),
        ("Привет, мир. Это обычный текст.".encode("cp1251"), UNREADABLE),
        (
            ("plain\n" * 20_000 + "Привет, мир. Это обычный текст. " * 9).encode("cp1251"),
            UNREADABLE,
        ),
        ("Καλημέρα κόσμε, τι κάνεις;".encode("cp1253"), UNREADABLE),
        ("Café au lait, à Noël, l'été. ".encode() * 3 + b"\xe9", UNREADABLE),
        (gzip.compress(b"cut short" * 99, mtime=0)[:-9], "truncated"),
        ("plain".encode("utf-16-le"), "UTF-16"),
    ],
    ids=[
        "PDF",
        "PNG",
        "Excel",
        "Shift JIS",
        "Russian",
        "late Russian",
        "Greek",
        "stray byte",
        "cut gzip",
        "unmarked UTF-16",
    ],
)
def test_what_is_not_text_is_named(tmp_path, content, cause):
    (tmp_path / "a.txt").write_bytes(content)
    with pytest.raises(QkovError, match=rf"a\.txt .*{cause}"):
        list(read_blocks(tmp_path / "a.txt"))


@pytest.mark.parametrize(("name", "content"), [("a.csv", "id,text\n"), ("a.json", "[]")])
def test_a_table_with_no_rows_is_named(tmp_path, capsys, name, content):
    (tmp_path / name).write_text(content)
    assert list(read_blocks(tmp_path / name)) == []
    assert f"{name} has no rows" in capsys.readouterr().err


def test_no_part_of_a_folder_is_passed_over_in_silence(tmp_path, monkeypatch):
    (tmp_path / "a.txt").write_text("text")
    (tmp_path / "more").symlink_to(tmp_path / "unmounted")
    with pytest.raises(QkovError, match="more is a link that leads nowhere"):
        text_files(tmp_path, "corpus.path")

    def scandir(path, real=os.scandir):  # root could read a folder of any mode
        if path.endswith(("more", "unmounted")):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    (tmp_path / "unmounted").mkdir()
    with monkeypatch.context() as patch, pytest.raises(PermissionError):
        patch.setattr(os, "scandir", scandir)
        text_files(tmp_path, "corpus.path")


def test_linked_folders_are_followed_once(tmp_path):
    for name in ("corpus/a.txt", "elsewhere/b.txt"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text("text")
    (tmp_path / "corpus/link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/loop").symlink_to(tmp_path / "corpus")
    assert [file.name for file in text_files(tmp_path / "corpus", "")] == ["a.txt", "b.txt"]


@pytest.mark.slow
@pytest.mark.parametrize("line", [b"a,b\n", b"a", b'"a\n', b","])
def test_a_small_file_that_unpacks_to_gigabytes_is_refused_early(tmp_path, monkeypatch, line):
    file = tmp_path / "a.csv.gz"
    start = gzip.compress(b'text,contrast,answer,versus\n"' * line.startswith(b'"'))
    file.write_bytes(start + gzip.compress(line.lstrip(b'"') * 2**22, 1) * 500)
    for read in (read_pairs, lambda file: read_task("a", file)):
        with pytest.raises(QkovError, match="limit"):
            read(file)
    monkeypatch.setattr(documents, "MOST_CORPUS_CHARACTERS", 10**6)
    with pytest.raises(QkovError, match="limit"):
        corpus_size([file.rename(tmp_path / "a.txt.gz")], None, "corpus.path")


NINE_FOLD = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(10))


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("a: " + "[" * 1000 + "]" * 1000, "30 levels"),
        (NINE_FOLD, "1,000,000 values"),
        ("a: &a [*a]", "1,000,000 values"),
    ],
    ids=["brackets", "aliases", "endless"],
)
def test_yaml_limits(tmp_path, text, limit):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(QkovError, match=f"a.yaml .*limit of {limit}"):
        read_yaml(tmp_path / "a.yaml")


def test_ordinary_aliases_work(tmp_path):
    (tmp_path / "a.yaml").write_text("a: &a {x: [1, 2]}\nb: {<<: *a}\nc: *a\n")
    assert read_yaml(tmp_path / "a.yaml") == {name: {"x": [1, 2]} for name in "abc"}


PIECES = [b"text", b"source", b"a b c", b"0", b",", b";", b"\t", b'"', b"\n", b"\r", b"\xe9", b" "]
PIECES += [b"{", b"}", b"[", b"]", b": ", b"- ", b"# ", b"&a ", b"*a", b'{"text": 1}\n']


@given(st.lists(st.sampled_from(PIECES), max_size=20), st.sampled_from(["csv", "json", "yaml"]))
def test_any_bytes_are_read_or_refused_with_a_message(tmp_path_factory, pieces, ending):
    file = tmp_path_factory.getbasetemp() / f"any.{ending}"
    file.write_bytes(b"".join(pieces))
    with suppress(QkovError):
        assert all(a and b for a, b in read_pairs(file).pairs)
    with suppress(QkovError):
        assert {len(line.cells) for line in read_task("a", file).lines} == {4}
    with suppress(QkovError):
        assert "\r" not in "".join(read_blocks(file))
