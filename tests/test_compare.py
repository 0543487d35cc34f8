"""qkov compare, on real DVC experiments and on folders of outputs."""

import json
import re
import shutil
import sys
from contextlib import chdir

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ruamel.yaml import YAML

from qkov.commands.compare import compare
from qkov.commands.comparing import rows
from qkov.commands.comparing.comparison import compare_runs
from qkov.commands.comparing.document import write_comparison
from qkov.commands.comparing.lock import Lock
from qkov.commands.comparing.snapshot import METRICS, Snapshot, files_under
from qkov.commands.comparing.terminal import print_comparison
from qkov.core.errors import QkovError
from tests.made_models import legacy_state, write_legacy
from tests.projects import SMALL, STAGES, call, outputs, recipe, run_stages, set_params, table

ANALYSES = STAGES[: STAGES.index("report")]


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


@pytest.fixture
def run(capsys):
    """The command, without the cost of starting Python."""

    def command(folder, *names, **options):
        with chdir(folder):
            compare(*names, **options)
        return capsys.readouterr().out

    return command


def other_model(folder, state):
    write_legacy(folder / "models/other", state)
    return run_stages(folder, ANALYSES, SMALL | {"model.name": "models/other"})


def rewrite(folder, name, change):
    path = folder / f"data/{name}.parquet"
    changed = change(pd.read_parquet(path))
    pq.write_table(pa.Table.from_pandas(changed, pq.read_schema(path), preserve_index=False), path)


def test_the_recipe_on_real_experiments(project, run):
    project = project.rename(project.with_name("my project"))  # DVC's queue needs an ASCII path
    before = outputs(project)
    said = {}
    for command in recipe("compare"):
        python = [sys.executable, "-m"] if command[0] == "qkov" else []
        said[" ".join(command[:3])] = call(project, *python, *command).stdout

    text = said["qkov compare loose"]
    assert re.search(r"roles\.copying +0\.01 +0\.9", text)
    assert re.search(r"L\dH\d +copying +none found", text)
    assert re.search(r"QK +12,000 +2,400 +0 +0", text)
    assert re.search(r"pets +␣cat +n/a .* only in B", text)
    assert "Warning" not in text
    markdown = (project / "comparison.md").read_text("utf-8")
    assert "| `prompts.pets.text` | `The dog, and the` | not set |" in markdown
    figures = re.findall(r"!\[.*\]\((.*)\)", markdown)
    assert figures and all((project / path).is_file() for path in figures)
    assert "No parameter differs" in (project / "summary.md").read_text("utf-8")
    assert outputs(project) == before

    assert all(word in said["dvc exp show"] for word in ("loose", "pets", "roles.copying"))
    assert ".dir" not in said["dvc exp show"]
    assert re.search(r"tables\.top_k +10 +12", said["dvc params diff"])
    assert "p.pets" in said["dvc metrics diff"]
    assert len(list(project.glob("dvc_plots/static/*roles.png"))) == 2

    with pytest.raises(QkovError, match="Did you mean loose"):
        run(project, "lose")
    call(project, "dvc", "exp", "apply", "pets")
    assert "No parameter differs" in run(project / "reports", "pets")
    call(project, "git", "checkout", "--", ".")
    assert "outputs of tables" in run(project, "main")


def test_old_results_are_not_passed_off_as_new(project, run):
    set_params(project, {"tables.top_k": 3})
    with (project / "data/corpus/news.txt").open("a") as file:
        file.write("More news.")
    text = run(project, "HEAD")
    assert "workspace: params.yaml has changed since the outputs were made (tables.top_k)" in text
    assert "the code or inputs of corpus have changed" in text
    assert "No parameter differs" in text
    call(project, "git", "commit", "-am", "Edit without running")
    assert "HEAD: params.yaml has changed" in run(project, "HEAD~1", "HEAD")


def test_a_run_saved_part_way():
    first = {"outs": [{"path": "x", "md5": "new"}]}
    second = {"deps": [{"path": "x", "md5": "old"}, {"path": "code", "md5": "any"}]}
    assert Lock({"stages": {"first": first, "second": second}}).behind == ["second"]


def test_errors_name_the_fix_and_ci_falls_back_to_git(project, run, tmp_path):
    for name in ("HEAD~9", "", "main^{tree}", "no such\x1b[0m"):
        with pytest.raises(QkovError, match="dvc exp list"):
            run(project, name)
    with pytest.raises(QkovError, match="belongs to the report"):
        run(project, "main", markdown=project / "reports/report.md")
    shutil.rmtree(project / ".dvc/cache")
    with pytest.raises(QkovError, match=r"not in DVC's cache.*dvc fetch.*--allow-missing"):
        run(project, "main")
    (project / METRICS).write_text('{"loss": 1.5}')
    run(project, "main", markdown=tmp_path / "ci.md", figures=False, allow_missing=True)
    markdown = (tmp_path / "ci.md").read_text("utf-8")
    assert "only what git holds" in markdown and re.search(r"`loss` \| [\d.]+ \| 1.5", markdown)

    (project / ".git").rename(tmp_path / "moved")
    done = call(
        project, sys.executable, "-X", "importtime", "-m", "qkov", "compare", "x", check=False
    )
    assert done.returncode == 1 and "git init" in done.stdout and "Traceback" not in done.stdout
    assert not re.search(r"\| +torch$", done.stdout, re.MULTILINE)
    with pytest.raises(QkovError, match="qkov init"):
        run(tmp_path, "main")


@pytest.mark.parametrize("most", [10**6, 700])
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
def test_row_groups_change_neither_the_result_nor_the_pieces(small, scratch, monkeypatch, layout):
    def compared():
        sizes.clear()
        return compare_runs(snapshot(small), snapshot(scratch)).details.rows[:3], list(sizes)

    def measured(pieces, head, sources):
        keys, scores = read(pieces, head, sources)
        sizes.append(len(keys))
        return keys, scores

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


def test_a_later_checkpoint_is_compared_head_by_head(small, tmp_path, shown):
    state, step = legacy_state(), legacy_state(seed=1)
    moved = {k: v + 0.2 * step[k] if ".W_" in k else v for k, v in state.items()}
    later = other_model(tmp_path / "later", moved)
    text = shown(small, later, figures=True)
    assert "Heads are compared one to one" in text
    assert re.search(r"L\dH\d +copy_score", text) and re.search(r"\nL\dH\d +[+-]\d", text)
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
def test_heads_of_other_models_are_not_compared(small, tmp_path, shown, shape, reason):
    other = other_model(tmp_path / "other", legacy_state(**shape))
    text = shown(small, other)
    assert re.search(f"Not compared: .*{reason}", text)
    assert all(word in text for word in ("Heads in B", "Bigrams", "all heads", "ralph"))
    assert not re.search(r"L\dH\d", text)
    assert "No probability or push moved" in shown(other, other)


def test_scores_move_though_roles_was_not_rerun(small, scratch, shown):
    def lowered(frame):
        frame.loc[0, "copy_score"] -= 0.3
        return frame

    rewrite(scratch, "eigen/heads", lowered)
    text = shown(small, scratch)
    assert "1 head had a score move" in text
    assert re.search(r"L0H0 +copy_score +\S+ +\S+ +-0\.30", text)


def test_scores_that_one_run_lacks_are_skipped(small, scratch, shown):
    (scratch / "data/paths/trust.parquet").unlink()
    path = scratch / "data/eigen/heads.parquet"
    pq.write_table(pq.read_table(path).drop_columns("topk_self"), path)
    assert "0 heads had a score move" in shown(small, scratch)
    assert "0 heads had a score move" in shown(scratch, small)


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
