"""The article's models from alias to report, and each way that a download fails."""

import json
import shutil
import sys

import pytest

from published import __main__ as published
from published.checks import Figure
from published.one_layer import ONE_LAYER
from published.two_layer import TWO_LAYERS
from qkov.models.fetch.layout import resolve_alias
from tests.hub import COMMIT, Hub
from tests.made_models import ROOT, legacy_state, write_legacy, write_tokenizer
from tests.projects import SMALL, STAGES, call, run_stages, set_params, table

MODEL, TOKENIZER = "NeelNanda/Attn_Only_1L512W_C4_Code", "NeelNanda/gpt-neox-tokenizer-digits"


@pytest.fixture
def hub(tmp_path):
    server = Hub()
    state = legacy_state(layers=1, heads=8, context=256)
    del state["unembed.b_U"]
    folder = write_legacy(tmp_path / "repo", state, tokenizer=False, tokenizer_name=TOKENIZER)
    (folder / "checkpoints").mkdir()
    for name in ("checkpoints/tokens_000.pth", "model_init.pth", "opt_state_dict.pth"):
        (folder / name).write_bytes(b"not wanted")
    write_tokenizer(tmp_path / "tokenizer")
    server.repos = {MODEL: folder, TOKENIZER: tmp_path / "tokenizer"}
    yield server
    server.stop()


@pytest.fixture
def fetch(hub, tmp_path):
    """The stage in a process of its own, since the hub's address is read at import."""
    folder = run_stages(tmp_path / "work", [], SMALL)

    def run(name="attn-only-1l", revision="main"):
        set_params(folder, {"model.name": name, "model.revision": revision})
        shutil.rmtree(folder / "data/model", ignore_errors=True)
        env = {
            "HF_ENDPOINT": hub.url,
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": "0",
        }
        env |= {
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
        }
        done = call(
            folder, sys.executable, "-m", "stages.fetch", check=False, PYTHONPATH=str(ROOT), **env
        )
        assert "Traceback" not in done.stdout
        return done

    run.folder = folder
    return run


def test_aliases():
    for layers in range(1, 5):
        assert resolve_alias(f"attn-only-{layers}l") == f"NeelNanda/Attn_Only_{layers}L512W_C4_Code"
    assert resolve_alias("gpt2-small") == resolve_alias("gpt2") == "gpt2"


def test_from_alias_to_report_and_then_offline(hub, fetch):
    assert fetch().returncode == 0
    wanted = {(MODEL, "config.json"), (MODEL, "model_final.pth")}
    assert set(hub.downloads) == wanted | {
        (TOKENIZER, "tokenizer.json"),
        (TOKENIZER, "tokenizer_config.json"),
    }
    source = json.loads((fetch.folder / "data/model/source.json").read_text())
    assert (source["commit"], source["tokenizer_commit"]) == (COMMIT, COMMIT)

    hub.stop()
    assert fetch().returncode == 0
    assert json.loads((fetch.folder / "data/model/source.json").read_text()) == source
    run_stages(fetch.folder, STAGES[1:])
    report = (fetch.folder / "reports/report.md").read_text("utf-8")
    assert "`attn-only-1l`, commit `c0ffee" in report
    assert "## Induction" not in report
    assert len(table(fetch.folder, "eigen/heads")) == 8
    assert "the hub cannot be reached" in fetch("attn-only-2l").stdout


def test_each_failure_has_its_own_message(hub, fetch):
    hub.gated.add(MODEL)
    for done, message in (
        (fetch(), "is gated"),
        (fetch("attn-onyl-1l"), "attn-onyl-1l is no folder, and no model on the hub"),
        (fetch(revision="v9"), "has no revision 'v9'"),
    ):
        assert done.returncode == 1
        assert message in done.stdout
    assert not (fetch.folder / "data/model").exists()


def test_a_download_that_is_cut_off(hub, fetch):
    hub.cut.add("model_final.pth")
    assert "the download was cut off" in fetch().stdout
    assert not (fetch.folder / "data/model").exists()
    hub.cut.clear()
    assert fetch().returncode == 0
    copy = fetch.folder / "data/model/model_final.pth"
    assert copy.read_bytes() == (hub.repos[MODEL] / "model_final.pth").read_bytes()


@pytest.mark.parametrize(("experiment", "layers"), [(ONE_LAYER, 1), (TWO_LAYERS, 2)])
def test_published_figures_are_measured_and_a_wrong_model_fails_them(experiment, layers, tmp_path):
    folder = write_legacy(tmp_path, legacy_state(layers, heads=8, context=256))
    verdicts = published.check(type(experiment)(**vars(experiment) | {"model": str(folder)}))
    assert verdicts.total() == len(experiment.figures)
    assert verdicts["FAIL"] > 0.75 * len(experiment.figures)


def test_a_model_that_cannot_be_fetched_is_not_run(tmp_path):
    verdicts = published.check(type(ONE_LAYER)(**vars(ONE_LAYER) | {"model": str(tmp_path)}))
    assert verdicts == {"not run": len(ONE_LAYER.figures)}
    assert Figure("x", 1.0, None, 0.1).verdict(float("nan")) == "FAIL"
