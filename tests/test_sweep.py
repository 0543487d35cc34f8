"""qkov sweep, with the real DVC."""

import shutil

import pandas as pd
import pytest

from qkov.commands.sweep import sweep
from qkov.commands.sweeping.experiments import Outcome, Sweep
from qkov.runtime.errors import QkovError
from tests.hub import COMMIT, Hub
from tests.made_models import legacy_state, write_legacy
from tests.projects import call, outputs, set_params, table


@pytest.fixture
def project(reproduced, warm, tmp_path):
    return shutil.copytree(reproduced, tmp_path / "my project", symlinks=True)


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
    assert "(figures/copy_score.png)" in (project / "../out/report.md").read_text("utf-8")
    assert outputs(project) == before
    assert call(project, "git", "status", "--porcelain").stdout == status


def test_hub_revisions(project, tmp_path):
    hub = Hub()
    hub.repos["some/model"] = write_legacy(tmp_path / "last")
    hub.revisions["1000"] = ("1" * 40, write_legacy(tmp_path / "early", legacy_state(seed=1)))
    set_params(project, {"model.name": "some/model"})
    env = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path / "cache"), "HF_HUB_OFFLINE": "0"}
    env |= {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
    command = ["sweep", "model.revision", COMMIT, "1000", "--stage", "eigen", "--out", "out"]
    call(project, "python", "-m", "qkov", *command, **env)
    hub.stop()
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
        ("eigen.self_k", "reports", None, "Name a new folder"),
    ):
        with pytest.raises(QkovError, match=message):
            sweep(key, ["1"], project / out, stage)
