"""The report's templates, and the markdown that they give."""

import re

import jinja2
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from qkov.analyses.corpus.schema import ATTENTION
from qkov.analyses.describe.schema import HEADS, SUBSTITUTION
from qkov.report.markdown import templates, tidy, with_tokens
from qkov.report.report import TEMPLATES
from qkov.store.parquet import read_origin, write_tables
from tests.browsing import rewrite
from tests.projects import figures_unpainted, run_stages, table


def report(folder):
    return (folder / "reports/report.md").read_text("utf-8")


def test_wrapping_is_undone_and_empty_tables_are_left_out():
    assert tidy("\nOne\n-1  two\n \n\n- x\ny\n- z") == "One -1  two\n\n- x y\n- z\n"
    empty, wrapped = "| a |\n| --: |", "| a\n  | b |\n| --- | --- |\n| 1 | 2 |"
    assert tidy(f"{empty}\n\n{wrapped}") == "| a | b |\n| --- | --- |\n| 1 | 2 |\n"


def test_a_sentence_s_tokens_are_code_and_its_words_are_no_markup():
    sentence = r'Reads "\n", " \"" or "|" in *a*.'
    assert with_tokens(sentence) == 'Reads `↵`, `␣"` or <code>&#124;</code> in &#42;a&#42;.'


def test_a_missing_value_is_an_error():
    with pytest.raises(jinja2.UndefinedError):
        templates(TEMPLATES).get_template("trust.md.jinja").render()


def test_tables_are_whole_and_findings_come_from_the_sections(small):
    text = report(small)
    _, _, findings, *blocks = text.split("\n\n")
    for block in blocks:
        assert block.strip() and not re.search(r" $|^ ", block, re.MULTILINE)
        if block.startswith("|"):
            assert len({line.count("|") for line in block.splitlines()}) == 1
    headings = {
        x[3:].lower().replace(",", "").replace(" ", "-") for x in blocks if x.startswith("## ")
    }
    links = [re.search(r"\(#(.*)\)\)$", line)[1] for line in findings.splitlines()]
    assert len(links) > 3 and set(links) <= headings


@pytest.mark.slow
def test_sections_with_nothing_to_show_have_no_heading(scratch):
    changes = {"examples.tokens": [], "bugs.cases": {}, "bugs.found": 0}
    run_stages(scratch, ["examples", "bugs", "report"], changes)
    assert not re.search("Your tokens|Found in the circuits|`keep`", report(scratch))


def test_the_sum_says_how_many_heads_it_has(scratch):
    path = scratch / "data/induction/summed_ov.parquet"
    heads = [f"L1H{n}" for n in range(9)]
    schema = pq.read_schema(path)
    rows = pd.DataFrame(dict.fromkeys(schema.names, 0.5) | {"heads": [*heads, "+".join(heads)]})
    pq.write_table(pa.Table.from_pandas(rows, schema, preserve_index=False), path)
    rewrite(scratch, "induction/heads", "is_induction", lambda old: [True] * len(old))
    with figures_unpainted():
        run_stages(scratch, ["report"])
    assert "In the sum of all 9 heads' OV circuits, 50%" in report(scratch)


@pytest.mark.slow
def test_fifty_prompts_give_one_table_and_one_worked_example(scratch):
    prompts = {
        f"p{n}": {"text": f"one of {n}", "answer": " the", "trace": n < 2} for n in range(50)
    }
    before = report(scratch).count("\n#")
    text = report(run_stages(scratch, ["prompts", "report"], {"prompts": prompts}))
    assert (text.count("\n#"), len(re.findall(r"\n\| `p\d", text))) == (before, 50)
    assert len(list(scratch.glob("reports/figures/prompt_*"))) == 1


@figures_unpainted()
def test_the_report_gives_the_loss_with_and_without_the_heads_that_decide_what_rests(scratch):
    rows = table(scratch, "describe/substitution").assign(loss=9.0).to_dict("records")
    told = rows[-1] | {"terms": "passing", "loss": 8.0, "long_streams": 0.25}
    sparing = told | {"heads": 5, "loss": 7.0, "long_streams": 0.0, "spared": "L0H1"}
    heads = table(scratch, "describe/heads")
    origin = read_origin(scratch / "data/describe/heads.parquet")
    origin["resting"]["passing_layers"] = [1, 2]
    tables = [SUBSTITUTION.rows([*rows, told, sparing]), HEADS.rows(heads)]
    write_tables(tables, origin, scratch / "data")
    report = (run_stages(scratch, ["report"]) / "reports/report.md").read_text("utf-8")
    assert "to 8,103. Tables that know only position give 8,103. It is 2,981 if the" in report
    assert "no table describes them: L0H1.**" in report
    assert "from 25.0% to 0.0%, and the loss from 8.00 to 7.00." in report


def test_trust_comes_with_a_warning_where_heads_rest_on_the_first_token(scratch):
    file, report = scratch / "data/corpus_stats/attention.parquet", scratch / "reports/report.md"
    assert "Judge this model" not in report.read_text("utf-8")
    rows = table(scratch, "corpus_stats/attention")
    rows.loc[rows["distance"] == rows["distance"].max(), "attention"] = 0.8
    write_tables([ATTENTION.rows(rows)], read_origin(file), scratch / "data")
    run_stages(scratch, ["report"])
    assert "Judge this model by the loss" in report.read_text("utf-8")
    assert "The median head gives 80%" in report.read_text("utf-8")
