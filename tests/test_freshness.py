"""Results that do not belong to their inputs are noticed, and damaged ones are named."""

import json
import os
import re
import shlex
import shutil
import sys
import warnings
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from qkov.api import Circuits
from qkov.commands.comparing.comparison import compare_runs
from qkov.commands.comparing.snapshot import Snapshot, files_under
from qkov.commands.main import app
from qkov.commands.workspace.check import check_project
from qkov.freshness import stale_results
from qkov.runtime.errors import QkovError
from qkov.store import digest
from qkov.store.parquet import read_origin
from qkov.store.record import RECORD, read_records
from tests.made_models import ROOT, legacy_state, write_legacy
from tests.projects import PIPELINE, call, repro, run_stages, set_params, table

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


def test_git_checkout_with_no_dvc_checkout(project, monkeypatch):
    set_params(project, {"roles.copying": 0.1})
    call(project, "dvc", "repro", "--single-item", "roles")
    call(project, "git", "checkout", "--", ".")
    monkeypatch.chdir(project)
    found = check_project()
    assert not found.mistakes
    assert (
        "The results of roles were made with roles.copying 0.1, not 0.9. Run `dvc checkout`."
        in found.notes
    )
    compare = ["compare", "HEAD", "--markdown", "c.md", "--no-figures"]
    assert CliRunner().invoke(app, compare, catch_exceptions=False).exit_code == 0
    comparison = (project / "c.md").read_text("utf-8")
    assert "Run `dvc checkout`" in comparison
    assert "wrongly" not in comparison
    call(project, "dvc", "checkout")
    assert stale_results(project) == []


def test_each_record_holds_just_what_dvc_watches(small):
    """With more, DVC would skip a stage that is called stale. With less, a mix would pass."""
    records = {record.stage: record for record in read_records(small.glob(f"data/*/{RECORD}"))}
    assert set(records) == set(PIPELINE) - {"report", "explorer"}
    stored = [file.relative_to(small) for file in small.glob("data/*/*")]
    for stage, record in records.items():
        deps = PIPELINE[stage]["deps"]
        watched = {file.as_posix() for file in stored if any(map(file.is_relative_to, deps))}
        assert set(record.inputs) == watched
        assert {f"${{{name}.path}}" for name in record.files} == {x for x in deps if "$" in x}
        for key in PIPELINE[stage]["params"]:
            section, _, only_key = key.partition(".")
            values = record.params.pop(section)
            assert not only_key or list(values) == [only_key]
        assert not record.params


def test_a_record_depends_on_no_place_time_or_spelling(small, scratch):
    prompts = json.loads((small / "data/prompts" / RECORD).read_bytes())["params"]["prompts"]
    changes = {"model.name": "./models/small/", "prompts": dict(reversed(prompts.items()))}
    (scratch / "data/factor/.DS_Store").write_text("Finder's")
    (scratch / "models/small/notes.txt").write_text("No part of the model")
    run_stages(scratch, ["fetch", "prompts"], changes)
    for name in (f"data/model/{RECORD}", f"data/prompts/{RECORD}"):
        assert (scratch / name).read_bytes() == (small / name).read_bytes()


def test_tables_still_give_a_hash_of_the_user_s_files(scratch):
    stored = ROOT / "tests/data/format-3/data"
    shutil.rmtree(scratch / "data/pairs")
    shutil.copytree(stored / "pairs", scratch / "data/pairs")
    run_stages(scratch, ["relations"])
    name = "relations/heads.parquet"
    assert read_origin(scratch / "data" / name)["files"] == read_origin(stored / name)["files"]
    for name in ("corpus_stats/heads", "patching/heads"):
        assert len(read_origin(scratch / f"data/{name}.parquet")["files"]) == 16


def causes(project):
    return {stale.stage: stale.what for stale, _ in stale_results(project)}


def test_a_model_that_is_overwritten_under_its_own_name(scratch):
    write_legacy(scratch / "models/small", legacy_state(seed=1))
    run_stages(scratch, ["fetch"])
    with pytest.warns(
        UserWarning, match="factor were made with another data/model. Run `dvc repro"
    ):
        Circuits(scratch)
    run_stages(scratch, ["factor"])
    assert "factor" not in causes(scratch)
    assert "another data/factor" in causes(scratch).values()


def test_a_result_is_stale_once_a_stage_that_it_read_has_rerun(scratch):
    run_stages(scratch, ["relations"], {"relations.accuracy": 0.5})
    assert causes(scratch) == {"roles": "another data/relations"}


def test_what_a_partial_pull_leaves_out_is_no_difference(scratch):
    for folder in ("model", "corpus", "describe"):
        shutil.rmtree(scratch / "data" / folder)
    (scratch / "data/factor/vocabulary.parquet").unlink()
    (scratch / "data/roles" / RECORD).write_text("{")
    assert causes(scratch) == {}


@pytest.mark.filterwarnings("ignore:The results of")
@pytest.mark.parametrize("has_records", [True, False])
@pytest.mark.parametrize("change", ["weights", "shape", "embedding"])
def test_a_description_is_never_used_with_other_factors(scratch, monkeypatch, change, has_records):
    if not has_records:  # as an earlier release stored it
        for file in scratch.glob(f"data/*/{RECORD}"):
            file.unlink()
    assert len(Circuits(scratch).by_source(" the", fitted=True)) == 20
    if change == "embedding":
        set_params(scratch, {"factor.embedding": "raw"})
    else:
        state = legacy_state(seed=1, layers=3 if change == "shape" else 2)
        write_legacy(scratch / "models/small", state)
    circuits = Circuits(run_stages(scratch, ["fetch", "factor"]))
    monkeypatch.chdir(scratch)
    query = ["query", "--source", " the", "--fitted"]
    for ask in (
        lambda: CliRunner().invoke(app, query, catch_exceptions=False),
        lambda: circuits.attention("one of the", described=True),
    ):
        with pytest.raises(QkovError, match=r"other factors.*Run `dvc repro describe`"):
            ask()
    with pytest.raises(QkovError, match="other factors"):
        circuits.figures()
    assert len(circuits.by_source(" the")) == 20


@settings(max_examples=30)
@given(size=st.integers(1, 5000), start=st.floats(0, 1, exclude_max=True))
def test_a_quick_digest_sees_any_edit_that_spans_the_gap_between_samples(
    tmp_path_factory, size, start
):
    file = tmp_path_factory.getbasetemp() / "sampled"
    length = 1 if size <= 1000 else size // (digest.SAMPLES - 1) + 1
    before = int(start * (size - length + 1))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(digest, "MOST_WHOLE_BYTES", 1000)
        patch.setattr(digest, "SAMPLE_BYTES", 2)
        file.write_bytes(bytes(size))
        blank = digest.quick_digest(file)
        file.write_bytes(bytes(before) + b"x" * length + bytes(size - before - length))
        assert digest.quick_digest(file) != blank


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
