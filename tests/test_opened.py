"""An open `Circuits` keeps its model, and `from_model` keeps its cache tidy."""

import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from qkov.api import Circuits, QkovError, cache, loaded
from tests.made_models import FAMILIES, ROOT, legacy_state, write_huggingface, write_legacy
from tests.projects import run_stages
from tests.test_other_models import published

IDS = [0, 5, 300, 7]


def answers(circuits):
    return [
        circuits.ov("L1H1").block([3, 9]),
        circuits.by_source(5, fitted=True)["score"],
        circuits.attention(IDS),
        circuits.attention(IDS, described=True),
    ]


def real_attention(model):
    return torch.cat(model(torch.tensor([IDS]), output_attentions=True).attentions)


def retrain(project):
    write_legacy(project / "models/small", legacy_state(seed=1))
    run_stages(project, ["fetch", "factor"])


@pytest.mark.parametrize("event", ["another model", "deleted", "chdir"])
def test_its_first_calls_may_come_after_the_project_has_changed(small, scratch, monkeypatch, event):
    monkeypatch.chdir(scratch)
    circuits = Circuits()
    if event == "another model":
        retrain(scratch)
    elif event == "deleted":
        shutil.rmtree(scratch / "data")
    else:
        monkeypatch.chdir(scratch.parent)
    for found, expected in zip(answers(circuits), answers(Circuits(small)), strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gpt2", "llama"])  # transposed, and in 16 bits
def test_mlps_outlive_the_published_files(factored, made, tmp_path, family):
    shutil.copytree(factored(family) / "data", tmp_path / "data")
    circuits = Circuits(tmp_path)
    shutil.rmtree(tmp_path / "data")
    np.testing.assert_allclose(circuits.attention(IDS), real_attention(made(family)[1]), atol=1e-5)


@pytest.mark.slow
def test_experts_that_were_replaced_before_their_first_use_are_an_error(factored, made, tmp_path):
    shutil.copytree(factored("mixtral") / "data", tmp_path / "data")
    used = Circuits(tmp_path)
    used.attention([0])
    unused = Circuits(tmp_path)
    shutil.rmtree(tmp_path / "data/model")
    shutil.copytree(factored("llama") / "data/model", tmp_path / "data/model")
    np.testing.assert_allclose(used.attention(IDS), real_attention(made("mixtral")[1]), atol=1e-5)
    with pytest.raises(QkovError, match="another model than the factors that were opened"):
        unused.attention(IDS)


def test_a_file_that_is_written_into_is_an_error(scratch):
    circuits = Circuits(scratch)
    circuit = circuits.ov("L0H0")
    circuits.attention(IDS)
    (scratch / "data/factor/weights.safetensors").write_bytes(b"")
    for ask in (circuit.svd, lambda: circuits.by_source(5), lambda: circuits.attention(IDS)):
        with pytest.raises(QkovError, match=r"weights\.safetensors was overwritten"):
            ask()


def test_results_that_come_later_are_used_only_if_they_are_its_model_s(small, scratch):
    shutil.rmtree(scratch / "data/describe")
    first = Circuits(scratch)
    second = Circuits(scratch)
    shutil.copytree(small / "data/describe", scratch / "data/describe")
    assert first.by_source(5, fitted=True).equals(Circuits(small).by_source(5, fitted=True))
    retrain(scratch)
    run_stages(scratch, ["corpus", "describe"])
    for ask in (lambda: second.by_source(5, fitted=True), second.figures):
        with pytest.raises(QkovError, match="no longer holds the factors that were opened"):
            ask()


@pytest.fixture
def cached(tmp_path, monkeypatch):
    """The folders in an empty cache."""
    monkeypatch.setenv("QKOV_CACHE", str(tmp_path / "cache"))
    return lambda: [path for path in (tmp_path / "cache").iterdir() if path.is_dir()]


def test_a_retrained_folder_leaves_the_first_object_working(small, tmp_path, cached):
    folder = write_legacy(tmp_path / "m")
    first = Circuits.from_model(folder)
    second = Circuits.from_model(write_legacy(folder, legacy_state(seed=1)))
    np.testing.assert_array_equal(first.attention(IDS), Circuits(small).attention(IDS))
    assert not np.allclose(second.attention(IDS), first.attention(IDS))
    assert len(cached()) == 1


@pytest.mark.slow
def test_so_does_one_that_held_a_mixture_of_experts(tmp_path, cached):
    folder = write_huggingface(tmp_path / "m", "mixtral", **FAMILIES["mixtral"])
    expected = real_attention(published(folder))
    first = Circuits.from_model(folder)
    shutil.rmtree(folder)
    Circuits.from_model(write_legacy(folder))
    np.testing.assert_allclose(first.attention(IDS), expected, atol=1e-5)


def overwrite_keeping_the_date(file, data):
    before = file.stat()
    assert len(data) == before.st_size
    file.write_bytes(data)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def ablated(folder):
    return Circuits.from_model(folder).losses(IDS, change={"L0H1": "mean"})


def test_a_folder_is_known_by_its_bytes_and_not_by_its_logs(tmp_path, cached):
    folder = write_legacy(tmp_path / "m")
    Circuits.from_model(folder)
    entries = cached()
    (folder / "train.log").write_text("step 1")
    Circuits.from_model(folder)
    assert cached() == entries
    other = write_legacy(tmp_path / "other", legacy_state(seed=1))
    overwrite_keeping_the_date(folder / "model_final.pth", (other / "model_final.pth").read_bytes())
    np.testing.assert_array_equal(ablated(folder), ablated(other))


@pytest.mark.parametrize("name", ["weights.safetensors", "means.safetensors", "weights.json"])
def test_a_damaged_cache_is_built_again(tmp_path, cached, name):
    folder = write_legacy(tmp_path / "m")
    expected = ablated(folder)
    (file,) = tmp_path.glob(f"cache/**/{name}")
    whole = file.read_bytes()
    half = len(whole) // 2
    overwrite_keeping_the_date(file, whole[:half] + bytes(len(whole) - half))
    np.testing.assert_array_equal(ablated(folder), expected)
    assert len(cached()) == 2  # the factors and the means


def test_first_uses_at_once_build_each_entry_once(tmp_path, cached, monkeypatch):
    builds = []

    def count(module, name):
        build = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *args: builds.append(name) or build(*args))

    count(cache, "fetch")
    count(loaded, "mean_outputs")
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(ablated, [write_legacy(tmp_path / "m")] * 3)
    np.testing.assert_array_equal(others, [first, first])
    assert builds == ["fetch", "mean_outputs"]


def test_the_package_s_sample_corpus_is_a_new_project_s():
    def texts(folder):
        return {file.name: file.read_bytes() for file in folder.glob("*.txt")}

    assert cache.SAMPLE_CORPUS.is_relative_to(ROOT / "qkov")
    assert texts(cache.SAMPLE_CORPUS) == texts(ROOT / "data/corpus")


def test_bos_can_be_switched_off_on_the_way_in(factored):
    files = factored("gpt2") / "m"
    circuits = Circuits(cache.cached_project(str(files), "main", "auto", bos=False))
    ids = circuits._vocabulary.encode("one of the")
    expected = published(files)(torch.tensor([ids])).logits[0, -1].softmax(-1).max().item()
    assert circuits.predict("one of the")["probability"].iloc[0] == pytest.approx(expected, 1e-3)


STUCK = """
import sys, time
from qkov.api import cache
def build(name, revision, folder):
    folder.mkdir(parents=True)
    (folder / "half").touch()
    print("building", flush=True)
    time.sleep(60)
cache.fetch = build
cache.cached_project(sys.argv[1], "main", "auto")
"""


@pytest.mark.slow
def test_the_next_run_clears_what_a_killed_one_left_and_spares_a_live_one(tmp_path, cached):
    folder = write_legacy(tmp_path / "m")
    command = [sys.executable, "-c", STUCK, str(write_legacy(tmp_path / "other"))]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as stuck:
        try:
            assert stuck.stdout.readline() == b"building\n"
            project = cache.cached_project(str(folder), "main", "auto")
            assert len(list(tmp_path.glob("cache/**/half"))) == 1
        finally:
            os.kill(stuck.pid, signal.SIGKILL)
    Circuits.from_model(folder)
    assert cached() == [project]
