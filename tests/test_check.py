import json
import shutil
from types import SimpleNamespace

import pytest

from qkov.commands.main import check
from qkov.commands.workspace import estimate
from qkov.commands.workspace.check import SECTIONS, check_project
from qkov.commands.workspace.estimate import read_shape
from qkov.runtime.errors import QkovError
from qkov.shipped import SAMPLES
from tests.made_models import ROOT
from tests.projects import PIPELINE, call, run_stages, set_params


def test_it_knows_every_section_that_a_stage_reads():
    read = [name for stage in PIPELINE.values() for name in stage.get("params", [])]
    read = [name for name in read if isinstance(name, str)]
    assert set(SECTIONS) == {name.partition(".")[0] for name in read}


def test_a_good_file_gets_an_estimate(small, monkeypatch, capsys):
    monkeypatch.chdir(small)
    check()
    assert f"for {(2 * 6 + 1) * 200 * 10:,} table rows" in capsys.readouterr().out


@pytest.mark.slow
def test_every_mistake_is_listed_at_once(scratch):
    changes = {
        "eigen.selfk": 3,
        "tables.heads": ["L7H0"],
        "tables.top_k": 601,
        "factor.embedding": "mpl0",
    }
    set_params(scratch, changes | {"prompts.ralph.text": " the" * 99, "tables.sources": ["Ralph"]})
    (scratch / "params.yaml").write_text(
        (scratch / "params.yaml").read_text().replace("\nroles:", "\nrolse:")
    )
    (scratch / "data/corpus/old.txt").write_bytes(b"%PDF-1.7\n%\x81\x8d")
    done = call(scratch, "qkov", "check", check=False)
    assert done.returncode == 1
    expected = (
        "mean self_k?",
        "no head L7H0",
        "from 1 to 600",
        "mean mlp0?",
        "but the model's context is 64",
        "mean roles?",
        "old.txt",
        '"Ralph" is',
    )
    assert [part for part in expected if part not in done.stdout] == []
    assert len(done.stdout.splitlines()) == len(expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.name": "models/smal"}, "Did you mean models/small?"),
        (
            {"prompts": {f"p{n}": {"text": "a", "answer": "b"} for n in range(201)}},
            "the limit is 200",
        ),
        ({"model.name": "big", "tables.sources": "all"}, "but the limit is 1,000,000,000"),
        ({"corpus.path": "huge.txt"}, "the limit is 2 GB"),
    ],
)
def test_limits(scratch, monkeypatch, changes, message):
    (scratch / "big").mkdir()
    sizes = {"n_layer": 80, "n_head": 64, "n_embd": 8192, "vocab_size": 150000}
    (scratch / "big/config.json").write_text(json.dumps({"model_type": "gpt2"} | sizes))
    with (scratch / "huge.txt").open("wb") as sparse:
        sparse.truncate(3 * 10**9 * ("corpus.path" in changes))
    set_params(scratch, changes)
    monkeypatch.chdir(scratch)
    assert message in "".join(check_project().mistakes)
    (scratch / "huge.txt").unlink()


BIG = {"model_type": "llama", "hidden_act": "silu", "hidden_size": 2048, "vocab_size": 49152}
BIG |= {"num_hidden_layers": 24, "num_attention_heads": 32, "intermediate_size": 8192}
BIG |= {"torch_dtype": "bfloat16"}  # SmolLM2-1.7B


def check_config(folder, monkeypatch, config):
    (folder / "big").mkdir()
    (folder / "big/config.json").write_text(json.dumps(config))
    set_params(folder, {"model.name": "big"})
    monkeypatch.chdir(folder)
    return check_project()


def test_a_shape_counts_the_model_s_weights():
    assert read_shape(BIG).weights == pytest.approx(1_711_376_384, rel=1e-3)


@pytest.mark.parametrize(
    ("weights", "memory", "disk"), [(124.4e6, 3.3e9, 3.5e9), (1.711e9, 9.2e9, 15e9)]
)
def test_the_rough_size_fits_the_measured_runs(weights, memory, disk):
    size = estimate.rough_size(weights, rows=16_000_000)
    assert (size.memory, size.disk) == pytest.approx((memory, disk), rel=0.05)


def pretend_machine(monkeypatch, memory, free_disk):
    monkeypatch.setattr(estimate, "machine_memory", lambda: memory)
    monkeypatch.setattr(estimate.shutil, "disk_usage", lambda _: SimpleNamespace(free=free_disk))


@pytest.mark.parametrize(
    ("short_of", "memory", "free_disk"), [("memory", 4e9, 1e12), ("free disk", 1e12, 4e9)]
)
def test_a_run_that_may_not_fit_gets_a_warning(scratch, monkeypatch, short_of, memory, free_disk):
    pretend_machine(monkeypatch, memory, free_disk)
    findings = check_config(scratch, monkeypatch, BIG)
    assert not findings.mistakes
    (warning,) = (note for note in findings.notes if note.startswith("Warning"))
    assert f"GB of {short_of}, and this machine has 4.0" in warning


def test_disk_is_checked_after_a_run_too_less_what_the_project_holds(scratch, monkeypatch):
    monkeypatch.chdir(scratch)
    monkeypatch.setattr(estimate, "DISK_PER_ROW", 10**4)  # 0.26 GB in all
    pretend_machine(monkeypatch, memory=1e12, free_disk=1e8)
    assert "GB of free disk" in "".join(check_project().notes)
    (scratch / ".dvc/cache").mkdir(parents=True)
    with (scratch / ".dvc/cache/results").open("wb") as sparse:
        sparse.truncate(2 * 10**8)
    assert "GB of free disk" not in "".join(check_project().notes)


def test_an_architecture_that_cannot_be_read_is_a_mistake(scratch, monkeypatch):
    (mistake,) = check_config(scratch, monkeypatch, BIG | {"alibi": True}).mistakes
    assert "has ALiBi positions" in mistake


def test_sizes_that_a_config_leaves_out_are_its_family_s(scratch, monkeypatch):
    text = {"hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34}
    config = {"model_type": "gemma3", "text_config": text}  # as Gemma 3 4B has it
    shape = read_shape(config)
    assert (shape.layers, shape.heads, shape.vocab) == (34, 8, 262_208)
    assert shape.weights == pytest.approx(3.88e9, rel=0.01)
    assert "A full run takes" in "".join(check_config(scratch, monkeypatch, config).notes)


@pytest.mark.parametrize(
    ("config", "verdict"),
    [
        ({"n_layers": 2, "attn_only": False}, "has MLPs in TransformerLens's older layout"),
        ({"n_layer": 2}, "has neither model_type nor n_layers"),
        (BIG, "has no weights"),
    ],
)
def test_check_says_what_fetch_will(scratch, monkeypatch, config, verdict):
    findings = check_config(scratch, monkeypatch, config)
    assert verdict in "".join(findings.notes if config == BIG else findings.mistakes)
    with pytest.raises(SystemExit, match=verdict):
        run_stages(scratch, ["fetch"])


def test_inputs_that_git_does_not_have_are_named_and_can_be_added(project, monkeypatch):
    monkeypatch.chdir(project)
    shutil.copy(project / "data/corpus/story.txt", project / "data/mine.txt")
    shutil.copytree(project / "models/small", project / "models/mine")
    set_params(project, {"corpus.path": "data/mine.txt", "model.name": "models/mine"})
    said = "".join(check_project().notes)
    assert "data/mine.txt is not in git" in said
    assert "Add models/mine to git" in said
    call(project, "git", "add", "--all")
    findings = check_project()
    assert not findings.mistakes
    assert "not in git" not in "".join(findings.notes)
    shutil.rmtree(project / "models/mine")
    with pytest.raises(SystemExit, match="there is no folder models/mine"):
        run_stages(project, ["fetch"])


def test_an_ignored_corpus_is_private(scratch, monkeypatch):
    monkeypatch.chdir(scratch)
    call(scratch, "git", "init")
    call(scratch, "git", "add", "params.yaml", "models/small", *SAMPLES.values())
    check(in_git=True)
    shutil.copytree(scratch / "data/corpus", scratch / "private")
    (scratch / ".gitignore").write_text("/private\n")
    set_params(scratch, {"corpus.path": "private"})
    (note,) = (note for note in check_project().notes if "git" in note)
    assert "stays out of git" in note and "Add" not in note
    with pytest.raises(QkovError, match="Git does not have private/"):
        check(in_git=True)

    (scratch / "link").symlink_to("private")  # git then has the link, and not the text
    call(scratch, "git", "add", "link")
    set_params(scratch, {"corpus.path": "link"})
    with pytest.raises(QkovError, match="Git does not have link/"):
        check(in_git=True)


def test_git_ignores_each_stage_s_output():
    outs = {out for stage in PIPELINE.values() for out in stage["outs"] if isinstance(out, str)}
    assert outs <= {line.strip("/") for line in (ROOT / ".gitignore").read_text().splitlines()}
