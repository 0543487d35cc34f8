import io
import json

import numpy as np
import pandas as pd
import pytest

from qkov.api import Circuits, QkovError
from qkov.commands import query
from qkov.store.tensors import load_tensors, save_tensors
from tests.made_models import ROOT
from tests.projects import call, recipe, run_stages, table
from tests.test_tables import dense


@pytest.fixture(scope="module")
def circuits(small):
    return Circuits(small)


@pytest.mark.parametrize("negative", [False, True])
@pytest.mark.parametrize("k", [1, 7, 600])
def test_every_direction_against_the_dense_circuits(circuits, k, negative):
    matrices = dense(1, 2)
    ask = {"heads": "L1H2", "k": k, "negative": negative}
    by_source = circuits.by_source(40, **ask)
    for rows, line, column in (
        (by_source.query("circuit == 'qk'"), matrices["qk"][40], "token_id"),
        (by_source.query("circuit == 'ov'"), matrices["ov"][40], "token_id"),
        (circuits.by_destination(40, **ask), matrices["qk"][:, 40], "source_id"),
        (circuits.by_output(40, **ask), matrices["ov"][:, 40], "source_id"),
    ):
        np.testing.assert_allclose(
            rows["score"], line.topk(k, largest=not negative).values, atol=1e-4
        )
        np.testing.assert_allclose(rows["score"], line[rows[column].tolist()], atol=1e-4)


def test_across_heads(small, circuits):
    stored = table(small, "tables/ov")
    stored = stored[stored["source"] == " the"].reset_index(drop=True)
    each = circuits.by_source(" the", per_head=True).query("circuit == 'ov'")
    columns = ["layer", "head", "rank", "token"]
    assert each[columns].values.tolist() == stored[columns].values.tolist()
    overall = circuits.by_source(" the", k=4).query("circuit == 'ov'")
    np.testing.assert_allclose(overall["score"], stored["score"].nlargest(4), atol=1e-4)


def test_pair_ranks(circuits):
    rows = circuits.score_pairs([(3, 9), (70, 70)])
    assert len(rows) == 12
    for row in rows.itertuples():
        line = dense(row.layer, row.head)["ov"][row.source_id]
        assert row.rank == 1 + (line > line[row.token_id]).sum()


def test_mistakes(circuits, tmp_path):
    for ask, message in (
        (lambda: circuits.by_source(" the", "L5H0"), "there is no head L5H0"),
        (lambda: circuits.by_source(" the", k=0), "from 1 to 600"),
        (lambda: circuits.by_output("Ralph"), "tokens in this model"),
        (lambda: circuits.by_output(600), "from 0 to 599"),
        (lambda: Circuits(tmp_path), "Run `dvc repro factor`"),
    ):
        with pytest.raises(QkovError, match=message):
            ask()


def test_heads_may_be_an_iterator(circuits):
    heads, pairs = ["L0H1", "L1H2"], [(n, n) for n in range(100)]
    assert circuits.by_source(40, iter(heads)).equals(circuits.by_source(40, heads))
    assert circuits.score_pairs(pairs, iter(heads)).equals(circuits.score_pairs(pairs, heads))


def test_the_recipe_on_gpt2(gpt2, warm, monkeypatch):
    (gpt2 / "capitals.csv").write_text(
        "country;capital\nFrance;Paris\nJapan;Tokyo\nTuvalu;Funafuti\n"
    )
    outputs = {" ".join(command): call(gpt2, *command).stdout for command in recipe("query")}
    ralph = next(text for command, text in outputs.items() if "--json" in command)
    best = {
        row["circuit"]: (row["token"], round(row["score"], 2))
        for row in json.loads(ralph)
        if row["rank"] == 1
    }
    assert best == {"qk": ("R", 6.92), "ov": (" Ralph", 184.49)}
    assert "Left out, since a word is several tokens: ␣Tu" in next(
        x for c, x in outputs.items() if "--pairs" in c
    )
    monkeypatch.chdir(gpt2)
    names = {}
    exec((ROOT / "docs/query.md").read_text("utf-8").split("```python\n")[1].split("```")[0], names)
    assert len(names["rows"]) == 10


@pytest.mark.slow
def test_an_ascii_console_gets_escapes(small):
    done = call(small, "qkov", "query", "--output", " the", PYTHONIOENCODING="ascii")
    assert r"\u2423the" in done.stdout


def test_tokens_stay_text_in_a_spreadsheet():
    tokens = ["=SUM(A1)", " =", "+1", "-", "@x", "'s", "\tx", "plain"]
    written = query._csv(pd.DataFrame({"source": tokens, "token": tokens, "score": -1.5}))
    read = pd.read_csv(io.StringIO(written))
    assert read["token"].tolist() == [f"'{token}" for token in tokens[:-1]] + ["plain"]
    assert read["source"].equals(read["token"])
    assert read["score"].tolist() == [-1.5] * len(tokens)


@pytest.mark.filterwarnings("ignore:The results of")
@pytest.mark.parametrize("change", ["embedding", "no records", "factors' bytes", "description"])
def test_old_trust_is_not_shown_beside_new_rows(scratch, monkeypatch, capsys, change):
    def columns():
        capsys.readouterr()
        query.query(source=" the", as_json=True)
        return json.loads(capsys.readouterr().out)[0].keys()

    monkeypatch.chdir(scratch)
    assert "trust" in columns()
    if change == "description":
        run_stages(scratch, ["describe"], {"describe.sampled_tokens": 0})
    elif change == "factors' bytes":  # as other code would give from the same parameters
        file = scratch / "data/factor/factors.safetensors"
        save_tensors(file, {name: 2 * tensor for name, tensor in load_tensors(file).items()})
    else:
        run_stages(scratch, ["factor"], {"factor.embedding": "raw"})
    if change == "no records":
        for file in scratch.glob("data/*/record.json"):
            file.unlink()
    assert not {"trust", "direct_share", "row_trust"} & columns()
