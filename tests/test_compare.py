"""What a comparison finds in two runs' tables."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ruamel.yaml import YAML

from qkov.commands.comparing import rows
from qkov.commands.comparing.comparison import compare_runs
from qkov.commands.comparing.document import print_comparison, write_comparison
from qkov.commands.comparing.snapshot import METRICS, Snapshot, files_under
from qkov.commands.main import compare
from qkov.runtime.errors import QkovError
from tests.made_models import legacy_state, write_legacy
from tests.projects import SMALL, STAGES, call, run_stages, table

NOT_NEEDED = ("tokens", "patching", "graph", "bugs", "report", "explorer")
ANALYSES = [stage for stage in STAGES if stage not in NOT_NEEDED]


@pytest.fixture(autouse=True)
def wide_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")


def snapshot(folder):
    params = YAML(typ="safe").load(folder / "params.yaml")
    metrics = json.loads((folder / METRICS).read_bytes()) if (folder / METRICS).exists() else {}
    return Snapshot(folder.name, params, metrics, files_under(folder / "data"))


@pytest.fixture
def shown(capsys, tmp_path):
    """Compare two folders in both forms, and give the terminal's."""

    def show(a, b, figures=False):
        found = compare_runs(snapshot(a), snapshot(b))
        write_comparison(found, tmp_path / "out.md", 10, figures)
        capsys.readouterr()
        print_comparison(found, 10)
        return capsys.readouterr().out

    return show


def other_model(folder, state):
    write_legacy(folder / "models/other", state)
    return run_stages(folder, ANALYSES, SMALL | {"model.name": "models/other"})


def rewrite(folder, name, change):
    path = folder / f"data/{name}.parquet"
    changed = change(pd.read_parquet(path))
    pq.write_table(pa.Table.from_pandas(changed, pq.read_schema(path), preserve_index=False), path)


@pytest.mark.parametrize("most", [10**6, 700])
@pytest.mark.slow
def test_rows_agree_with_sets(small, scratch, monkeypatch, most):
    monkeypatch.setattr(rows, "MOST_ROWS", most)
    changes = {"tables.ranking": "paper", "tables.sources": 150, "tables.heads": ["L0H1", "L1H2"]}
    run_stages(scratch, ["tables"], changes)
    found = {r.title: r for r in compare_runs(snapshot(small), snapshot(scratch)).details.rows}
    for name, title in rows.TITLES.items():
        if name.startswith("examples"):
            assert not found[title].heads
            continue
        keys = ["layer", "head", "source", "token", "dest", "out"]
        a, b = (
            dict(zip(t.filter(keys).itertuples(index=False), t["score"], strict=True))
            for t in (table(small, name), table(scratch, name))
        )
        total, went = found[title].total, a.keys() - b.keys()
        assert (total.kept, total.went) == (len(a.keys() & b.keys()), len(went))
        assert total.came == len(b.keys() - a.keys())
        best = sorted((a[key] for key in went), reverse=True)[: rows.EXAMPLES]
        assert [row.score for row in found[title].went] == best


@pytest.mark.parametrize(
    "layout", [{}, {"row_group_size": 777}, {"row_group_size": 777, "write_statistics": False}]
)
@pytest.mark.slow
def test_row_groups_change_neither_the_result_nor_the_pieces(small, scratch, monkeypatch, layout):
    def compared():
        sizes.clear()
        return compare_runs(snapshot(small), snapshot(scratch)).details.rows[:3], list(sizes)

    def measured(pieces, head, sources):
        piece = read(pieces, head, sources)
        sizes.append(len(piece.keys))
        return piece

    sizes, read = [], rows.Pieces.read
    monkeypatch.setattr(rows.Pieces, "read", measured)
    monkeypatch.setattr(rows, "MOST_ROWS", 1500)
    run_stages(scratch, ["tables"], {"tables.ranking": "paper", "tables.sources": 150})
    before = compared()
    for name in ("qk", "ov", "skip_trigrams"):
        path = scratch / f"data/tables/{name}.parquet"
        whole = pq.read_table(path)
        shuffled = whole.take(np.random.default_rng(0).permutation(len(whole)))
        pq.write_table(
            shuffled.replace_schema_metadata(pq.read_schema(path).metadata), path, **layout
        )
    assert compared() == before
    assert 0 < max(sizes) <= 1500


def test_equal_tables_are_not_read(small, monkeypatch, shown):
    monkeypatch.setattr(rows, "Pieces", None)
    assert "The same in both runs: QK, OV" in shown(small, small)


def test_rows_are_matched_by_text_not_by_id(small, scratch):
    def reversed_ids(frame):
        return frame.assign(**{key: 599 - frame[key] for key in frame if key.endswith("_id")})

    def vocabulary(frame):
        extra = pd.DataFrame({"token_id": [600], "token": ["a new token"]})
        return pd.concat([reversed_ids(frame).sort_values("token_id"), extra])

    rewrite(scratch, "factor/vocabulary", vocabulary)
    for name in rows.TITLES:
        rewrite(scratch, name, reversed_ids)
    details = compare_runs(snapshot(small), snapshot(scratch)).details
    assert not details.tokens.same
    assert all(one.total.kept and not one.total.turnover for one in details.rows)


@pytest.mark.slow
def test_a_later_checkpoint_is_compared_head_by_head(small, tmp_path, shown):
    state, step = legacy_state(), legacy_state(seed=1)
    moved = {k: v + 0.2 * step[k] if ".W_" in k else v for k, v in state.items()}
    later = other_model(tmp_path / "later", moved)
    text = shown(small, later, figures=True)
    assert "Heads are compared one to one" in text
    assert re.search(r"L\dH\d +copy_score", text) and re.search(r"\n *L\dH\d +[+-]\d", text)
    assert {"scores.png", "rows.png", "pushes_1.png"} <= {p.name for p in tmp_path.glob("out_*/*")}

    parts = table(later, "prompts/attribution").query(
        "prompt == 'ralph' and layer == 1 and head == 2"
    )
    prompts = compare_runs(snapshot(small), snapshot(later)).details.prompts
    pushes = next(one for one in prompts if one.name == "ralph").pushes.set_index("name")
    assert pushes.loc["L1H2", "b"] == pytest.approx(parts["push"].sum(), abs=1e-5)

    shown(small, small, figures=True)
    assert not list(tmp_path.glob("out_figures/*"))


@pytest.mark.parametrize(
    ("shape", "reason"),
    [
        ({"seed": 1}, "unrelated"),
        ({"layers": 1}, "B has 1 × 3 heads"),
        ({"layers": 0}, "no layers"),
    ],
)
@pytest.mark.slow
def test_heads_of_other_models_are_not_compared(small, tmp_path, shown, shape, reason):
    other = other_model(tmp_path / "other", legacy_state(**shape))
    text = shown(small, other)
    assert re.search(f"Not compared: .*{reason}", text)
    assert all(word in text for word in ("Heads in B", "Bigrams", "all heads", "ralph"))
    assert not re.search(r"L\dH\d", text)
    assert "No probability, push or trace moved" in shown(other, other)


def test_scores_move_though_roles_was_not_rerun(small, scratch, shown):
    def lowered(frame):
        frame.loc[0, "copy_score"] -= 0.3
        return frame

    rewrite(scratch, "eigen/heads", lowered)
    text = shown(small, scratch)
    assert "1 head had a score move" in text
    assert re.search(r"L0H0 +copy_score +\S+ +\S+ +-0\.30", text)


@pytest.mark.parametrize(
    ("stage", "kept", "gone"),
    [
        ("roles", "had a score move", "changed role"),
        ("tables", "The same in both runs: QK examples and OV examples.", "Bigrams"),
        ("prompts", "changed role", "Prompts"),
    ],
)
def test_what_both_runs_have_is_compared(small, scratch, shown, stage, kept, gone):
    shutil.rmtree(scratch / "data" / stage)
    for text in (shown(small, scratch), shown(scratch, small)):
        assert f"Not compared, because scratch has none of its own at hand: data/{stage}." in text
        assert kept in text
        assert gone not in text


def test_scores_that_one_run_lacks_are_skipped(small, scratch, shown):
    (scratch / "data/paths/trust.parquet").unlink()
    path = scratch / "data/eigen/heads.parquet"
    pq.write_table(pq.read_table(path).drop_columns("topk_self"), path)
    assert "0 heads had a score move" in shown(small, scratch)
    assert "0 heads had a score move" in shown(scratch, small)


@pytest.mark.slow
def test_null_scores_and_no_prompts(small, scratch, shown):
    rewrite(scratch, "induction/heads", lambda frame: frame.assign(induction=None))
    run_stages(scratch, ["prompts"], {"prompts": {}})
    text = shown(small, scratch, figures=True)
    assert re.search(r"induction +[\d.]+ +n/a +n/a", text) and "only in A" in text
    text = shown(scratch, scratch)
    assert "Neither run has prompts" in text and "0 heads had a score move" in text


def test_text_is_never_markup_and_prompts_are_followed(small, scratch, shown, tmp_path):
    prompts = snapshot(small).params["prompts"]
    prompts["[bold]x|y"] = prompts.pop("visit")
    prompts["perfect"]["text"] = "[/red] \x1b[2J :cat: <b>|`"
    prompts["ralph"]["answer"] = " the"
    run_stages(scratch, ["prompts"], {"prompts": prompts})
    text = shown(small, scratch)
    assert "[/red] \\u001b[2J :cat: <b>|`" in text and "\x1b" not in text
    assert re.search(r"\[bold\]x\|y .* was visit", text)
    assert "text edited" in text and "they are on different tokens" in text
    markdown = (tmp_path / "out.md").read_text("utf-8")
    assert not any(raw in markdown for raw in ("<b>", "x|y", "\x1b"))


def test_a_narrow_terminal_cuts_no_value_short(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    a, b = (Snapshot(name, {"key": name * 90}, {}, {}) for name in "ÅØ")
    print_comparison(compare_runs(a, b, allow_missing=True), 10)
    _, table = capsys.readouterr().out.split("Parameters")
    assert table.count("Å") == table.count("Ø") == 90


def test_a_comparison_before_the_first_commit_of_results_says_to_commit(tmp_path, monkeypatch):
    call(tmp_path, "git", "init")
    (tmp_path / ".dvc").mkdir()
    (tmp_path / "params.yaml").write_text("model: {name: gpt2}")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(QkovError, match=r"no commit yet.*`git commit`"):
        compare("HEAD")
    call(tmp_path, "git", "add", "params.yaml")
    call(tmp_path, "git", "commit", "-m", "Start")
    with pytest.raises(QkovError, match=r"HEAD has no results.*`git commit`"):
        compare("HEAD")
