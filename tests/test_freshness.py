"""A result that does not belong to its parameters is noticed, and a damaged one is named."""

import os
import re
import shlex
import sys
import warnings
from pathlib import Path

import pytest
from typer.testing import CliRunner

from qkov.api import Circuits
from qkov.commands.comparing.comparison import compare_runs
from qkov.commands.comparing.snapshot import Snapshot, files_under
from qkov.commands.main import app
from qkov.commands.workspace.check import check_project
from qkov.freshness import stale_results
from qkov.runtime.errors import QkovError
from tests.projects import call, repro, run_stages, set_params, table

# The edit lands after the stage's last look at params.yaml, and before DVC's.
LATE_EDIT = """
import atexit, pathlib, sys
file = pathlib.Path("params.yaml")
if "stages.examples" in sys.orig_argv:
    atexit.register(lambda: file.write_text(file.read_text().replace("top_k: 3", "top_k: 7")))
"""


def test_an_edit_that_is_saved_just_as_its_stage_ends(project, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(LATE_EDIT)
    set_params(project, {"examples.top_k": 3})
    report = call(project, "dvc", "repro", check=False, PYTHONPATH=str(tmp_path))
    assert report.returncode
    assert table(project, "examples/ov")["rank"].max() == 3
    call(project, "git", "commit", "-am", "A wrong record")

    monkeypatch.chdir(project)
    (mistake,) = check_project().mistakes
    compare = ["compare", "HEAD", "--markdown", "c.md", "--no-figures"]
    assert CliRunner().invoke(app, compare, catch_exceptions=False).exit_code == 0
    comparison = (project / "c.md").read_text("utf-8")
    assert comparison.count("DVC recorded wrongly") == 2
    for said in (report.stdout, mistake, comparison):
        assert "examples.top_k 3, not 7" in said
        assert "`dvc repro --force --downstream examples`" in said

    call(project, *shlex.split(re.search("`(dvc repro --force.*?)`", mistake)[1]))
    assert table(project, "examples/ov")["rank"].max() == 7
    for top_k in (3, 7):  # DVC's cache of runs must not bring the wrong one back
        set_params(project, {"examples.top_k": top_k})
        call(project, "dvc", "repro", "examples")
        assert table(project, "examples/ov")["rank"].max() == top_k
    assert stale_results(project) == []


def cached_by_stage(project):
    return {stale.stage: is_cached for stale, is_cached in stale_results(project)}


def test_a_file_that_is_saved_just_as_its_stage_ends_is_seen_from_any_folder(project, monkeypatch):
    monkeypatch.chdir(project.parent)
    file = next((project / "data/pairs").glob("*.csv"))
    file.write_text("the,and\nof,to\n")
    assert cached_by_stage(project) == {"relations": False}
    call(project, "dvc", "commit", "--force", "relations")
    with monkeypatch.context() as patch:
        patch.delattr(os, "chdir")  # other threads of a notebook share the working directory
        assert cached_by_stage(project) == {"relations": True}
        assert cached_by_stage(Path(project.name)) == {"relations": True}


def test_a_model_s_folder_is_looked_for_in_the_project(scratch):
    set_params(scratch, {"model.name": "./models/small/"})
    assert stale_results(scratch) == []


@pytest.mark.parametrize(
    ("key", "value", "stage"),
    [
        ("model.name", "distilgpt2", "fetch"),
        ("factor.embedding", "raw", "factor"),
        ("corpus.window", 32, "corpus"),
        ("tables.ranking", "paper", "tables"),
        ("eigen.self_k", 2, "eigen"),
        ("prompts.ralph.answer", "x", "prompts"),
        ("prompts", {}, "prompts"),
        ("bugs.cases", {}, "bugs"),
        ("roles.copying", 0.1, "roles"),
    ],
)
def test_each_edit_names_its_own_stage_and_no_other(scratch, key, value, stage):
    set_params(scratch, {"tables.top_k": 10.0, "bugs.cases.keep.head": "auto"})
    assert stale_results(scratch) == []
    set_params(scratch, {key: value})
    ((stale, is_cached),) = stale_results(scratch)
    assert (stale.stage, is_cached) == (stage, False)
    assert key in stale.what


@pytest.mark.slow
def test_a_query_after_another_model_was_chosen_warns(scratch):
    with warnings.catch_warnings(action="error"):
        Circuits(scratch)
    set_params(scratch, {"model.name": "distilgpt2"})
    with pytest.warns(UserWarning, match="models/small"):
        Circuits(scratch)
    quiet = "import sys; from qkov.commands.main import main; sys.stdout = None; main()"
    said = call(scratch, sys.executable, "-c", quiet, "query", "--source", " the").stdout
    assert said == (
        "The results of fetch were made with model.name 'models/small', not 'distilgpt2'. "
        "Run `dvc repro`.\n"
    )


def readers(folder, other):
    def compare():
        compare_runs(*(Snapshot(x.name, {}, {}, files_under(x / "data")) for x in (folder, other)))

    yield lambda: Circuits(folder).by_source(5, fitted=True)
    yield lambda: Circuits(folder).attention("the", described=True)
    yield compare
    yield lambda: run_stages(folder, ["roles", "explorer"])


@pytest.mark.parametrize("harm", ["cut", "deleted"])
@pytest.mark.parametrize(
    "name",
    [
        *("factor/factors.json", "factor/factors.safetensors", "factor/tokenizer.json"),
        *("factor/weights.json", "factor/weights.safetensors", "describe/description.safetensors"),
        *("tables/ov.parquet", "eigen/heads.parquet"),
    ],
)
def test_a_damaged_output_is_named_with_the_way_back(scratch, small, monkeypatch, name, harm):
    file = scratch / "data" / name
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    if harm == "deleted":
        file.unlink()
    monkeypatch.chdir(scratch)
    found, said = check_project(), []
    assert not found.mistakes  # or `make report` would stop before it could repair it
    for read in readers(scratch, small):
        try:
            read()
        except (QkovError, SystemExit) as error:
            said.append(str(error))
            break
    assert said
    for message in ("\n".join(found.notes), *said):
        assert re.search(f"{name}.*`dvc repro`", message)


def test_dvc_repro_does_restore_a_damaged_output(project, monkeypatch):
    file = project / "data/tables/ov.parquet"
    whole = file.read_bytes()
    file.write_bytes(whole[:100])
    monkeypatch.chdir(project)
    with pytest.raises(
        QkovError, match=r"ov\.parquet is damaged\. Run `dvc repro`, which restores"
    ):
        CliRunner().invoke(app, ["compare", "HEAD"], catch_exceptions=False)
    repro(project)
    assert file.read_bytes() == whole
