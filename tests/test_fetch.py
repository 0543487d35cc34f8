"""The article's models from alias to report, and each way that a download fails."""

import errno
import json
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
from huggingface_hub import constants

from published import __main__ as published
from published.checks import Figure
from published.one_layer import ONE_LAYER
from published.two_layer import TWO_LAYERS
from qkov.api import Circuits
from qkov.models.fetch import files
from qkov.models.fetch import hub as downloads
from qkov.models.fetch.layout import model_files, resolve_alias
from qkov.runtime.errors import QkovError
from tests.hub import COMMIT, Hub
from tests.made_models import ROOT, legacy_state, plain_logits, write_legacy, write_tokenizer
from tests.projects import (
    BRIEF,
    SMALL,
    STAGES,
    call,
    figures_unpainted,
    run_stages,
    set_params,
    table,
)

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

    def run(name="attn-only-1l", revision="main", **extra):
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
        } | extra
        done = call(
            folder, sys.executable, "-m", "stages.fetch", check=False, PYTHONPATH=str(ROOT), **env
        )
        assert "Traceback" not in done.stdout
        return done

    run.folder = folder
    return run


@pytest.fixture
def hub_in_process(hub, tmp_path, monkeypatch):
    """It serves some/model to this process, whose caches are empty."""
    hub.repos["some/model"] = write_legacy(tmp_path / "first")
    template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", hub.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "downloads"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("QKOV_CACHE", str(tmp_path / "factors"))
    return hub


def assert_is_the_model(circuits, state):
    expected = -plain_logits(state, [0, 5])[0].log_softmax(-1)[5]
    np.testing.assert_allclose(circuits.losses([0, 5]), [expected], atol=1e-4)


def test_from_model_follows_a_branch_and_says_when_it_cannot(hub_in_process, tmp_path, capsys):
    hub = hub_in_process
    first = Circuits.from_model("some/model")
    assert Circuits.from_model("some/model")._opened.project == first._opened.project
    Circuits.from_model("some/model", COMMIT)
    newer = legacy_state(seed=1)
    hub.revisions["main"] = ("beef" * 10, write_legacy(tmp_path / "second", newer))
    hub.lost.add("model_final.pth")  # so that the old download serves, and must not be kept as new
    assert_is_the_model(Circuits.from_model("some/model"), legacy_state())
    assert "is the copy at c0ffee" in capsys.readouterr().err
    hub.lost.clear()
    assert_is_the_model(Circuits.from_model("some/model"), newer)

    hub.stop()
    capsys.readouterr()
    assert_is_the_model(Circuits.from_model("some/model", COMMIT), legacy_state())
    assert capsys.readouterr() == ("", "")
    assert_is_the_model(Circuits.from_model("some/model"), newer)
    out, err = capsys.readouterr()
    assert out == ""
    assert "is the copy at beefbeefbeef, since the hub cannot be reached" in err


def test_a_damaged_download_is_fetched_again_and_never_serves(hub_in_process, tmp_path):
    def fetched_after_damage():
        weights = downloads.cached_snapshot("some/model", "main") / "model_final.pth"
        weights.write_bytes(bytes(weights.stat().st_size))
        files.fetch("some/model", "main", tmp_path / "out")
        return (tmp_path / "out/model_final.pth").read_bytes()

    files.fetch("some/model", "main", tmp_path / "out")
    assert fetched_after_damage() == (tmp_path / "first/model_final.pth").read_bytes()
    hub_in_process.stop()
    with pytest.raises(QkovError, match="cannot be reached"):
        fetched_after_damage()


LIMIT = {"RateLimit": '"api";r=0;t=55', "RateLimit_Policy": '"fixed window";"api";q=500;w=300'}


@pytest.mark.parametrize(
    ("status", "headers", "message"),
    [
        (429, LIMIT, "allows 500 in 300 seconds. Wait 55 seconds"),
        (429, {"Retry_After": 20}, "limit on requests.*Wait 20 seconds"),
        (401, {"X_Error_Code": "RepoNotFound"}, "If it is private, run `hf auth login`"),
    ],
)
def test_a_rate_limit_and_a_private_repository(hub_in_process, status, headers, message):
    hub_in_process.refusal = (status, "")
    hub_in_process.refusal_headers = headers
    with pytest.raises(QkovError, match=message):
        Circuits.from_model("some/model")


@pytest.mark.parametrize("way", ["stage", "from_model"])
def test_only_the_model_s_own_files_must_stay_still(tmp_path, monkeypatch, way):
    folder = write_legacy(tmp_path / "m")
    copy = shutil.copyfile

    def read_while_writing(name):
        def copy_and_write(*args, **named):
            with (folder / name).open("a") as file:
                file.write("\n")
            return copy(*args, **named)

        monkeypatch.setattr(shutil, "copyfile", copy_and_write)
        if way == "stage":
            return run_stages(tmp_path / "work", ["fetch"], SMALL | {"model.name": str(folder)})
        return Circuits.from_model(folder)

    with pytest.raises((QkovError, SystemExit), match="changed while they were read"):
        read_while_writing("config.json")
    read_while_writing("train.log")


def test_aliases():
    for layers in range(1, 5):
        assert resolve_alias(f"attn-only-{layers}l") == f"NeelNanda/Attn_Only_{layers}L512W_C4_Code"
    assert resolve_alias("gpt2-small") == resolve_alias("gpt2") == "gpt2"
    assert resolve_alias("tiny-stories-1M") == "roneneldan/TinyStories-1M"
    assert resolve_alias("tiny-stories-1m") == "roneneldan/TinyStories-1M"


@pytest.mark.slow
@figures_unpainted()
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
    run_stages(fetch.folder, STAGES[1:], BRIEF)
    report = (fetch.folder / "reports/report.md").read_text("utf-8")
    assert "`attn-only-1l`, commit `c0ffee" in report
    assert "## Induction" not in report
    assert len(table(fetch.folder, "eigen/heads")) == 8
    assert "the hub cannot be reached" in fetch("attn-only-2l").stdout


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_refusal_is_named_and_an_earlier_copy_serves(hub, fetch):
    expired = (401, "Invalid credentials in Authorization header")
    for hub.refusal, cause in (((403, ""), "refused"), (expired, "may have expired")):
        done = fetch(HF_TOKEN="hf_made_up")
        assert (done.returncode, cause in done.stdout) == (1, True)
        assert "network" not in done.stdout
        assert "spelling" not in done.stdout
    hub.refusal = None
    fetch()
    hub.refusal = expired
    done = fetch(HF_TOKEN="hf_made_up")
    assert (done.returncode, "is the copy at c0ffee" in done.stdout) == (0, True)


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), "is full"),
        (RuntimeError("Data processing error: No space left on device (os error 28)"), "is full"),
        (OSError(errno.EROFS, "Read-only file system"), "cannot be written to"),
        (PermissionError(errno.EACCES, "Permission denied"), "cannot be written to"),
    ],
)
def test_a_cache_that_is_full_or_read_only(tmp_path, monkeypatch, error, cause):
    def fail(*_):
        raise error

    def download():
        return downloads.download("a/b", "abc", lambda names, _: names, "model.name")

    monkeypatch.setattr(downloads.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(downloads, "_from_hub", fail)
    with pytest.raises(QkovError, match=f"{cause}.*HF_HOME"):
        download()
    write_legacy(downloads.cached_snapshot("a/b", "abc"))
    assert "model_final.pth" in download().files


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"quantization_config": {"quant_method": "gptq"}}, r"is quantised \(gptq\)"),
        ({"model_type": "falcon", "alibi": True}, "has ALiBi positions"),
        ({"model_type": "bloom"}, "has ALiBi positions"),
        ({"model_type": "opt", "do_layer_norm_before": False}, "norms on the residual stream"),
        ({"model_type": "olmo", "clip_qkv": 8.0}, "clipped queries"),
        ({"model_type": "mamba"}, "recurrent layers"),
        ({"layer_types": ["linear_attention", "full_attention"]}, "recurrent layers"),
        ({"model_type": "deepseek_v3", "kv_lora_rank": 512}, "latent attention"),
        ({"model_type": "gemma3n", "text_config": {"altup_num_inputs": 4}}, "several residual"),
        ({"model_type": "granite", "residual_multiplier": 0.22}, "scaled residual"),
        ({"model_type": "new"}, "transformers does not have"),
    ],
)
def test_what_the_config_shows_is_refused_before_any_weights_are_asked_for(
    tmp_path, config, reason
):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama"} | config))
    with pytest.raises(QkovError, match=reason):
        model_files(
            "m", ["config.json", "model.safetensors"], {"config.json": tmp_path / "config.json"}.get
        )


@pytest.mark.slow
def test_a_download_that_is_cut_off(hub, fetch):
    hub.cut.add("model_final.pth")
    assert "the download was cut off" in fetch().stdout
    assert not (fetch.folder / "data/model").exists()
    hub.cut.clear()
    assert fetch().returncode == 0
    copy = fetch.folder / "data/model/model_final.pth"
    assert copy.read_bytes() == (hub.repos[MODEL] / "model_final.pth").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("cut", ["tokenizer_config.json", "special_tokens_map.json"])
def test_a_download_that_is_cut_off_before_the_tokenizer_s_settings(hub, fetch, tmp_path, cut):
    hub.repos["some/model"] = write_legacy(tmp_path / "whole")
    (tmp_path / "whole/special_tokens_map.json").write_text('{"bos_token": "<|BOS|>"}')
    hub.lost.add(cut)
    assert "the download was cut off" in fetch("some/model", COMMIT).stdout
    assert not (fetch.folder / "data/model").exists()
    hub.lost.clear()
    assert fetch("some/model", COMMIT).returncode == 0
    assert (fetch.folder / "data/model" / cut).is_file()


@pytest.mark.slow
def test_a_tokenizer_that_never_had_settings_still_serves_offline(hub, fetch):
    (hub.repos[TOKENIZER] / "tokenizer_config.json").unlink()
    fetch()
    hub.stop()
    assert fetch().returncode == 0


@pytest.mark.parametrize(("experiment", "layers"), [(ONE_LAYER, 1), (TWO_LAYERS, 2)])
def test_published_figures_are_measured_and_a_wrong_model_fails_them(
    experiment, layers, tmp_path, warm_folder, monkeypatch
):
    monkeypatch.setattr(sys, "executable", f"{warm_folder}/python")
    folder = write_legacy(tmp_path, legacy_state(layers, heads=8, context=256))
    params = experiment.params | {"corpus": {"run_tokens": 1024}, "induction": {"sequences": 2}}
    verdicts = published.check(replace(experiment, model=str(folder), params=params))
    assert verdicts.total() == len(experiment.figures)
    assert verdicts["FAIL"] > 0.75 * len(experiment.figures)


def test_a_model_that_cannot_be_fetched_is_not_run(tmp_path):
    verdicts = published.check(replace(ONE_LAYER, model=str(tmp_path)))
    assert verdicts == {"not run": len(ONE_LAYER.figures)}
    assert Figure("x", 1.0, None, 0.1).verdict(float("nan")) == "FAIL"
