"""What users type in params.yaml is read as meant, or refused with the key and the fix."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qkov.analyses.tables.params import TablesParams
from qkov.catalogue import sections
from qkov.circuits.components import Head, parse_head
from qkov.params.reading import parse_section, read_yaml
from qkov.runtime.errors import QkovError
from tests.made_models import ROOT
from tests.projects import params_of, run_stages

SHIPPED = read_yaml(ROOT / "params.yaml")


@pytest.fixture
def read(tmp_path):
    def section(line):
        (tmp_path / "params.yaml").write_text(line, "utf-8")
        name = line.partition(":")[0]
        given = read_yaml(tmp_path / "params.yaml")[name]
        if isinstance(given, dict) and name not in ("model", "prompts"):
            given = SHIPPED[name] | given
        return parse_section({name: given}, name, sections()[name])

    return section


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tables: {topk: 3}", r"tables\.topk is not a parameter\. Did you mean top_k\?"),
        ("tables: {top_k: ten}", r'tables\.top_k has "ten", but must be a whole number'),
        *(
            (f"tables: {{top_k: {k}}}", "from 1 to the size of the vocabulary")
            for k in (0, -1, 2.5, "true", ".nan")
        ),
        ("tokens: {heads: 21}", "heads has the number 21, but must be a whole number from 1 to 20"),
        (
            "corpus: {run_tokens: all}",
            r'^[^\n]*has "all", but must be a whole number from 16 to 1,000,000, or auto.$',
        ),
        ("roles: {suppressing: .nan}", "must be a number from -1 to 0"),
        ("graph: {miss: true}", "miss has true, but must be a number from 0 to 1"),
        ("relations: {header: 1}", "header has the number 1, but must be true or false, or auto"),
        ("relations: {columns: {source: 1, outpt: 2}}", r"columns\.outpt .* Did you mean output"),
        ("tables: {sources: 0}", "sources has the number 0, .* whole number from 1 to 10,000,000"),
        ("patching: {circuit_heads: 20}", "circuit_heads is no longer used.*qkov init --upgrade"),
        ("tables: {ranking: papr}", r"Did you mean paper\?"),
        (
            "tables: {heads: [1.10]}",
            r"has the number 1\.1, but a head is written like L0H10.*quotes",
        ),
        ("tables: 3", "tables has the number 3, but must be a mapping"),
        (
            "examples: {tokens: [no, on, null, 010]}",
            r"has null.*quotes\.\n.*has the number 10.*quotes",
        ),
        (
            "model: {name: gpt2, revision: 1234e56}",
            r"model\.revision has the number 1\.234e\+59.*quotes",
        ),
        ("model: {}", r"model\.name is missing"),
        ("eigen: {tokens: 9..3}", r"eigen\.tokens has"),
        ("prompts: {a: {text: '', answer: b}}", r"prompts\.a\.text is empty"),
        ("prompts: {a: {text: a, answer: b, contrst: c}}", r"Did you mean contrast\?"),
        ("prompts: {1: {text: a, answer: b}}", r"prompts\.1 has the number 1.*quotes"),
        ("tables: {top_k: 1, top_k: 2}", "line 1: found duplicate key"),
        ("tables: [", "line 1"),
        ("tables: {top_k: '3'}", "with no quotes"),
        ("tables:\n\ttop_k: 3", "line 2.*not with tabs"),
        ("tables: {}\n```", "line 2.*Remove the code fence"),
        ("tables:\xa0\n  top_k: 3", "no-break space"),
    ],
)
def test_mistakes(read, line, message):
    with pytest.raises(QkovError, match=message):
        read(line)


def test_a_missing_key_is_named_with_its_fix():
    with pytest.raises(QkovError, match=r"tokens\.top_k is missing.*qkov init --upgrade"):
        parse_section({"tokens": {"heads": 3}}, "tokens", sections()["tokens"])


def test_only_python_s_calls_have_defaults_of_their_own_and_they_are_params_yaml_s():
    defaults = {
        (name, key): field.default
        for name, schema in sections().items()
        for key, field in schema.model_fields.items()
        if not field.is_required()
    }
    assert {name for name, _ in defaults} == {"model", "factor", "graph"}
    assert defaults == {(name, key): SHIPPED[name][key] for name, key in defaults}


def test_read_as_meant(read):
    assert read('tables: {heads: [l9h9, "9.9", "0.10"]}').heads == ["L9H9", "L0H10"]
    assert read("tables: {sources: All}").sources == "all"
    assert read("tables: {heads: L9H9}").heads == ["L9H9"]
    assert (
        read("tables: {top_k: 10.0}").model_dump_json()
        == read("tables: {top_k: 10}").model_dump_json()
    )
    assert read("examples: {tokens: [no, on]}").tokens == ["no", "on"]
    assert read(r'examples: {tokens: "\ud83d\ude42"}').tokens == ["🙂"]
    assert list(read("prompts: {b: {text: a, answer: b}, a: {text: a, answer: b}}").root) == [
        "a",
        "b",
    ]


def test_defaults_suit_any_vocabulary():
    for sources, of_gpt2 in (("auto", 2777), ("likely", 5555)):
        count = params_of("tables", sources=sources).source_count
        assert [count(heads, 50_257) for heads in (0, 7, 144)] == [50_257, 50_257, of_gpt2]
    assert params_of("tables").source_count(8, 48_262) == 48_262
    assert [params_of("eigen").token_ids(v) for v in (9000, 2000, 600)] == [
        range(1000, 3000),
        range(1000, 2000),
        range(600),
    ]


def test_a_byte_order_mark_and_crlf_are_read_and_what_dvc_cannot_read_is_refused(tmp_path):
    text = (ROOT / "params.yaml").read_text("utf-8")
    (tmp_path / "p.yaml").write_text(text, "utf-8-sig", newline="\r\n")
    assert read_yaml(tmp_path / "p.yaml") == read_yaml(ROOT / "params.yaml")
    (tmp_path / "p.yaml").write_text(text, "utf-16")
    with pytest.raises(QkovError, match="is not UTF-8"):
        read_yaml(tmp_path / "p.yaml")


@given(st.integers(0, 999), st.integers(0, 999))
def test_head_names_round_trip(layer, head):
    name = str(Head(layer, head))
    assert (
        parse_head(name)
        == parse_head(name.lower())
        == parse_head(f"{layer}.{head}")
        == (layer, head)
    )


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=4,
)


@given(st.sampled_from(list(TablesParams.model_fields)), values)
def test_any_value_is_accepted_or_explained(key, value):
    section = SHIPPED["tables"] | {key: value}
    try:
        assert parse_section({"tables": section}, "tables", TablesParams).top_k >= 1
    except QkovError as error:
        assert str(error).startswith(f"params.yaml: tables.{key} ")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tables.heads": ["L9H9"]}, "there is no head L9H9. This model has heads L0H0 to L1H2"),
        ({"tables.top_k": 601}, "top_k is 601, but must be from 1 to 600"),
        ({"tables.sources": ["with"]}, r'"with" is 2 tokens .* " with", with a space, is one'),
    ],
)
def test_mistakes_that_depend_on_the_model(scratch, changes, message):
    with pytest.raises(SystemExit, match=message):
        run_stages(scratch, ["tables"], changes)
