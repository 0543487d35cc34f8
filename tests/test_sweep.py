"""qkov sweep, with the real DVC."""

import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from ruamel.yaml import YAML

from qkov.commands.main import sweep
from qkov.commands.sweeping.experiments import Outcome, Sweep
from qkov.commands.sweeping.launch import COPIES, EXPERIMENTS, clear_leftovers
from qkov.commands.sweeping.results import write_results
from qkov.runtime.errors import QkovError
from tests.hub import COMMIT, Hub
from tests.made_models import legacy_state, write_legacy
from tests.projects import PIPELINE, call, figures_unpainted, outputs, set_params, stages_run, table


@pytest.fixture
def project(reproduced, warm, tmp_path):
    return shutil.copytree(reproduced, tmp_path / "my project", symlinks=True)


@pytest.fixture
def short_project(project):
    """With only the stages that `eigen` needs, which DVC is quicker to start on."""
    stages = {name: PIPELINE[name] for name in ("fetch", "factor", "eigen")}
    (project / "dvc.yaml").write_text(json.dumps({"stages": stages}))
    return project


def sweep_self_k(folder, *arguments, check=True):
    """What it prints. Of the stages that it needs, the value changes only `eigen`."""
    command = ["sweep", "eigen.self_k", *arguments, "--stage", "eigen", "--out", "out"]
    return call(folder, "python", "-m", "qkov", *command, check=check).stdout


def compare_experiments(folder):
    """There must be just two, since a repeated value replaces its experiment."""
    refs = call(folder, "git", "for-each-ref", "--format=%(refname:lstrip=-1)", "refs/exps")
    first, second = refs.stdout.split()
    return call(folder, "python", "-m", "qkov", "compare", first, second).stdout


def test_only_what_a_value_changes_is_run_and_a_killed_run_s_copy_is_cleared(short_project):
    pipeline = short_project / "dvc.yaml"
    original = pipeline.read_text()
    pipeline.write_text(original.replace("python -m stages.eigen", "kill -9 $PPID"))
    assert "eigen.self_k=2 failed" in sweep_self_k(short_project, "2", check=False)
    assert len(list((short_project / COPIES).glob("tmp*"))) == 1

    pipeline.write_text(original)
    assert stages_run(sweep_self_k(short_project, "2")) == {"eigen"}
    assert not list((short_project / COPIES).glob("tmp*"))


def test_the_copies_of_running_sweeps_and_of_other_experiments_stay(tmp_path):
    for name in ("sweep-killed", "sweep-running", "the-user-s"):
        copy = tmp_path / COPIES / f"tmp-{name}"
        copy.mkdir(parents=True)
        record = tmp_path / EXPERIMENTS / f"run/{name}/{name}.run"
        record.parent.mkdir(parents=True)
        record.write_text(json.dumps({"name": name, "root_dir": str(copy)}))
    waiting = [sys.executable, "-c", "import sys; print(flush=True); sys.stdin.read()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*waiting, "sweep-running"], **pipes) as running:
        running.stdout.readline()
        clear_leftovers(tmp_path)
    left = {copy.name for copy in (tmp_path / COPIES).iterdir()}
    assert left == {"tmp-sweep-running", "tmp-the-user-s"}


def test_two_clones_share_a_sweep_and_the_last_computes_nothing(short_project, tmp_path):
    call(short_project, "dvc", "remote", "add", "--default", "storage", tmp_path / "storage")
    call(short_project, "git", "commit", "-am", "Add a remote")
    one = tmp_path / "one"
    other = tmp_path / "other"
    for clone in (one, other):
        call(tmp_path, "git", "clone", short_project, clone)

    unrelated = one / ".dvc/cache/runs"  # the records of every stage, with the prompts' text
    for record in (short_project / ".dvc/cache/runs").glob("*/*/*"):
        if "the cat and the" in record.read_text("utf-8"):
            shutil.copytree(record.parent, unrelated.joinpath(*record.parts[-3:-1]))
    assert list(unrelated.iterdir())

    assert stages_run(sweep_self_k(one, "2", "--share")) == {"fetch", "factor", "eigen"}
    pushed = [YAML().load(record)["cmd"] for record in tmp_path.glob("storage/runs/*/*/*")]
    assert sorted(pushed) == [f"python -m stages.{name}" for name in ("eigen", "factor", "fetch")]
    assert stages_run(sweep_self_k(other, "200", "--share")) == {"eigen"}
    parts = [pd.read_parquet(clone / "out/heads.parquet") for clone in (one, other)]
    assert parts[0]["topk_self"].tolist() != parts[1]["topk_self"].tolist()

    shutil.rmtree(one / ".dvc/cache")  # as on a machine that ran none of it
    assert stages_run(sweep_self_k(one, "2", "200", "--share")) == set()
    whole = pd.read_parquet(one / "out/heads.parquet")
    pd.testing.assert_frame_equal(whole, pd.concat(parts, ignore_index=True))

    text = compare_experiments(one)  # which has none of the other stages' results
    assert "topk_self" in text
    assert "has none of its own at hand: data/roles, data/tables" in text


def test_sharing_needs_a_remote_that_an_experiment_can_find(project, monkeypatch):
    monkeypatch.chdir(project)
    with pytest.raises(QkovError, match="needs a default DVC remote"):
        Sweep("eigen.self_k", ["1"], [], share=True)
    remote = "[core]\nremote = store\n['remote \"store\"']\nurl = ../../storage\n"
    (project / ".dvc/config").write_text(remote)
    with pytest.raises(QkovError, match="dvc remote modify --local store url /"):
        Sweep("eigen.self_k", ["1"], [], share=True)
    (project / ".dvc/config.local").write_text(remote)
    assert Sweep("eigen.self_k", ["1"], [], share=True).share


def test_a_path_that_dvc_cannot_copy_from_is_named(project, monkeypatch):
    monkeypatch.chdir(project.rename(project.with_name("été")))
    with pytest.raises(QkovError, match="outside ASCII"):
        sweep("eigen.self_k", ["1"], project / "out")


def test_uncommitted_checkpoints_in_natural_order_and_one_that_fails(project):
    write_legacy(project / "models/mine/step-9")
    write_legacy(project / "models/mine/step-10", legacy_state(seed=1))
    before, status = outputs(project), call(project, "git", "status", "--porcelain").stdout
    (project / "models/mine/step-2").mkdir()
    (project / "models/mine/step-2/notes.txt").write_text("no model")
    values = [f"models/mine/step-{n}" for n in (10, 2, 9)]
    command = ["sweep", "model.name", *values, "--stage", "eigen", "--out", "../out"]
    done = call(project, "python", "-m", "qkov", *command, check=False)
    assert done.returncode == 1
    assert "model.name=models/mine/step-2 failed" in done.stdout
    assert "has no config.json" in done.stdout
    heads = pd.read_parquet(project / "../out/heads.parquet")
    assert list(heads["value"].unique()) == [values[2], values[0]]
    assert list(heads) == ["value", "layer", "head", "copy_score", "topk_self", "bottomk_self"]
    stored = table(project, "eigen/heads")["copy_score"].tolist()
    assert heads["copy_score"][:6].tolist() == stored != heads["copy_score"][6:].tolist()
    assert "identical" not in done.stdout
    assert "(figures/copy_score.png)" in (project / "../out/report.md").read_text("utf-8")
    assert outputs(project) == before
    # The experiments inherit the workspace's tables, which are of neither of their models.
    text = compare_experiments(project)
    assert "The models differ" in text
    assert "The same in both runs" not in text
    assert "No metric differs" not in text
    assert call(project, "git", "status", "--porcelain").stdout == status
    assert "models/mine" not in call(project, "git", "rev-list", "--all", "--objects").stdout


def test_a_value_reaches_params_yaml_as_typed(short_project, monkeypatch):
    value = 'one\ntwo\r\n\t\\n C:\\new "q" \\"é, \'s \\'
    command = ["sweep", "prompts.one.text", value, "--stage", "eigen", "--out", "out"]
    call(short_project, "python", "-m", "qkov", *command)
    ref = call(short_project, "git", "for-each-ref", "--format=%(refname)", "refs/exps").stdout
    params = call(short_project, "git", "show", f"{ref.strip()}:params.yaml").stdout
    assert YAML(typ="safe").load(params)["prompts"]["one"]["text"] == value
    assert set(pd.read_parquet(short_project / "out/heads.parquet")["value"]) == {value}
    monkeypatch.chdir(short_project)
    with pytest.raises(QkovError, match="missing value"):
        Sweep("prompts.one.text", ["???"], [], share=False)


def write_sweep(out, values):
    heads = (pd.DataFrame({"layer": [0], "head": [0], "trust": [n]}) for n in range(len(values)))
    write_results(out, "a.key", values, [Outcome(v, "name", next(heads)) for v in values])


@pytest.mark.parametrize("values", [["007", "7"], [" 9", "10"], ["1", "1.0"], ["nan", "1_0"]])
def test_text_that_looks_like_a_number_stays_text(tmp_path, values):
    with figures_unpainted():
        write_sweep(tmp_path, values)
    assert pd.read_parquet(tmp_path / "heads.parquet")["value"].tolist() == values


def test_a_user_s_figure_is_neither_overwritten_nor_removed(tmp_path):
    figures = tmp_path / "figures"
    figures.mkdir()
    (figures / "trust.png").write_bytes(b"mine")
    write_sweep(tmp_path, ["1", "2"])
    first = shutil.copy(figures / "trust-2.png", figures / "kept.png").read_bytes()
    write_sweep(tmp_path, ["1", "2", "3"])
    assert "(figures/trust-2.png)" in (tmp_path / "report.md").read_text("utf-8")
    after = {file.name: file.read_bytes() for file in figures.iterdir()}
    assert after.pop("trust-2.png") != first
    assert after == {"trust.png": b"mine", "kept.png": first}


def test_hub_revisions(short_project, tmp_path):
    project = short_project
    hub = Hub()
    hub.repos["some/model"] = write_legacy(tmp_path / "last")
    hub.revisions["1000"] = ("1" * 40, write_legacy(tmp_path / "early", legacy_state(seed=1)))
    hub.revisions["copy"] = ("2" * 40, hub.repos["some/model"])
    set_params(project, {"model.name": "some/model"})
    env = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path / "cache"), "HF_HUB_OFFLINE": "0"}
    env |= {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
    command = ["sweep", "model.revision", COMMIT, "1000", "copy"]
    said = call(project, "qkov", *command, "--stage", "eigen", "--out", "out", **env).stdout
    hub.stop()
    assert f"identical weights: {COMMIT}, copy." in said
    assert "`copy` have identical weights" in (project / "out/report.md").read_text("utf-8")
    scores = pd.read_parquet(project / "out/heads.parquet").groupby("value")["copy_score"].agg(list)
    assert scores[COMMIT] == table(project, "eigen/heads")["copy_score"].tolist() != scores["1000"]


def test_an_interrupted_sweep_keeps_its_finished_runs(project, monkeypatch):
    def run_one(_, value):
        if value == "10":
            raise KeyboardInterrupt
        return Outcome(value, "name", pd.DataFrame({"layer": [0], "head": [0], "trust": [0.5]}))

    monkeypatch.chdir(project)
    monkeypatch.setattr(Sweep, "_run_one", run_one)
    with pytest.raises(KeyboardInterrupt):
        sweep("eigen.self_k", ["10", "2", "9"], project / "out")
    assert pd.read_parquet(project / "out/heads.parquet")["value"].tolist() == [2, 9]
    assert "| `10` | Not run yet" in (project / "out/report.md").read_text("utf-8")
    for key, out, stage, message in (
        ("eigne.self_k", "out", None, "Did you mean eigen"),
        ("eigen.self_k", "out", ["eigne"], "Did you mean eigen"),
        ("eigen.self_k", "out", ["fetch"], "nothing to plot"),
        ("eigen.self_k", "reports", None, "Name a new folder"),
    ):
        with pytest.raises(QkovError, match=message):
            sweep(key, ["1"], project / out, stage)
