"""After each fault, the last report survives, and the next run gives the bytes of a clean one."""

import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from types import ModuleType

import pytest

from qkov.analyses.corpus import work as corpus
from qkov.analyses.tables import work as tables
from qkov.params.reading import read_yaml
from qkov.runtime.errors import QkovError
from qkov.store import atomic, code
from qkov.store.memo import SPARE_ENTRIES, Memo
from tests.projects import call, copy_code, environment, outputs, repro, run_stages, set_params

# Python imports this at start-up, so the fault strikes the real stage under the real DVC.
FAULTS = """
import os, sys, time

def strike(event, args):
    if event == "os.rename" and str(args[1]).endswith("qk.parquet"):
        if os.environ["FAULT"] == "kill":
            os._exit(137)
        open("waiting", "w").close()
        for _ in range(1200):
            if os.path.exists("waiting"):
                time.sleep(0.1)

if "stages.tables" in sys.orig_argv:
    if os.environ["FAULT"] == "full":
        import resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))
    else:
        sys.addaudithook(strike)
"""


def test_a_stage_that_is_killed_runs_out_of_disk_or_has_its_parameters_edited(project, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FAULTS)
    clean, report = outputs(project), (project / "reports/report.md").read_bytes()
    shutil.rmtree(project / ".dvc/cache/runs")  # so that the tables have to be computed again
    shutil.rmtree(project / "data/tables")
    md5 = read_yaml(project / "dvc.lock")["stages"]["tables"]["outs"][0]["md5"]
    (project / ".dvc/cache/files/md5" / md5[:2] / md5[2:]).unlink()
    command = ("dvc", "repro", "--downstream", "tables")

    killed = call(project, *command, check=False, PYTHONPATH=str(tmp_path), FAULT="kill")
    assert "exited with 137" in killed.stdout
    assert list(project.glob("data/tables/qk.parquet.*.partial"))

    full = call(project, *command, check=False, PYTHONPATH=str(tmp_path), FAULT="full")
    assert full.returncode
    assert "free disk space" in full.stdout
    assert "Traceback" not in full.stdout

    env = environment(PYTHONPATH=str(tmp_path), FAULT="wait")
    options = {
        "cwd": project,
        "env": env,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
        "text": True,
    }
    with subprocess.Popen(command, **options) as first:
        while not (project / "waiting").exists() and first.poll() is None:
            time.sleep(0.1)
        second = call(project, *command, check=False)
        set_params(project, {"tables.top_k": 3})
        (project / "waiting").unlink()
        assert "tables changed while its stage ran" in first.communicate()[0]
    assert second.returncode
    assert "busy" in second.stdout
    assert (project / "reports/report.md").read_bytes() == report

    set_params(project, {"tables.top_k": 10})
    assert "tables" in repro(project)
    assert outputs(project) == clean


def test_two_clean_runs_give_the_same_bytes(small, reproduced):
    """One ran in a single process, and the other stage by stage under DVC."""
    one, other = outputs(small), outputs(reproduced)
    tables = [name for name in one if name.endswith(".parquet") and "/prompts/" not in name]
    assert len(tables) > 25
    assert [name for name in tables if one[name] != other[name]] == []


def test_factors_have_the_permissions_of_any_new_file(small, tmp_path):
    (tmp_path / "new").touch()
    modes = {file.stat().st_mode for file in (small / "data/factor").iterdir()}
    assert modes == {(tmp_path / "new").stat().st_mode}


@pytest.mark.slow
def test_a_failed_report_leaves_the_last_one(scratch, monkeypatch):
    run_stages(scratch, ["prompts"], {"prompts": {"new": {"text": "one of", "answer": " the"}}})
    before = outputs(scratch)

    def half(path, data):
        with path.open("wb") as file:
            file.write(data[:100])
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(atomic.Path, "write_bytes", half)
    with pytest.raises(SystemExit, match=r"prompt_new\.png: No space left"):
        run_stages(scratch, ["report"])
    assert outputs(scratch) == before


@pytest.mark.parametrize(("top_k", "computed"), [(10, 2), (4, 6)])
def test_tables_resume_from_finished_heads_unless_something_changed(
    scratch, monkeypatch, top_k, computed
):
    clean, real, started = outputs(scratch), tables.head_blocks, []

    def head(*arguments):
        started.append(arguments[0])
        if len(started) == 5:
            raise KeyboardInterrupt
        yield from real(*arguments)

    monkeypatch.setattr(tables, "head_blocks", head)
    with pytest.raises(SystemExit):
        run_stages(scratch, ["tables"])
    run_stages(scratch, ["tables"], {"tables.top_k": top_k})
    assert len(started) == 5 + computed
    assert (outputs(scratch) == clean) == (top_k == 10)


def test_a_corpus_that_is_edited_while_it_is_read(scratch, monkeypatch):
    def scan_and_edit(*arguments, real=corpus.scan):
        found = real(*arguments)
        (scratch / "data/corpus/story.txt").write_text("Another story.")
        return found

    monkeypatch.setattr(corpus, "scan", scan_and_edit)
    with pytest.raises(SystemExit, match="changed while they were read"):
        run_stages(scratch, ["corpus"])
    assert not (scratch / "data/corpus_stats").exists()


@pytest.mark.parametrize("failure", [ValueError, KeyboardInterrupt])
def test_the_memo_is_pruned_only_after_success(tmp_path, failure):
    with Memo(tmp_path) as memo:
        for task in range(31):
            list(memo.rows([], task, list))
    with pytest.raises(failure), Memo(tmp_path):
        raise failure
    assert len(list(tmp_path.iterdir())) == 31
    with Memo(tmp_path) as memo:
        list(memo.rows([], 0, pytest.fail))
    assert len(list(tmp_path.iterdir())) == 1 + SPARE_ENTRIES


def test_a_stage_clears_what_a_killed_one_left_in_its_outputs(scratch):
    before = outputs(scratch)
    (scratch / "data/roles/gone.parquet.0123abcd-7-7.partial").touch()
    run_stages(scratch, ["roles"])
    assert outputs(scratch) == before


# The file is saved after Python has read it: as another is imported, or once work has begun.
LATE_SAVE = """
import os, sys

def save(event, args):
    if event == os.environ["EVENT"] and os.environ["OF"] in str(args[0]) and not saved:
        saved.append(True)
        with open(os.environ["SAVED"], "a") as code:
            code.write("# New code.")

saved = []
sys.addaudithook(save)
"""


@pytest.mark.usefixtures("warm")
@pytest.mark.parametrize(
    ("stage", "event", "of", "kept_in"),
    [
        ("prompts", "import", "qkov.runtime.stage", ["prompts", ".by-task"]),
        ("tables", "open", "factors.json", ["tables", ".unfinished-tables"]),
        ("roles", "os.rename", "heads.parquet", ["roles"]),
    ],
)
def test_code_that_is_saved_while_its_stage_runs(scratch, tmp_path, stage, event, of, kept_in):
    params = (scratch / "params.yaml").read_bytes()
    copy_code(scratch)
    (scratch / "params.yaml").write_bytes(params)
    (tmp_path / "sitecustomize.py").write_text(LATE_SAVE)
    for folder in kept_in:
        shutil.rmtree(scratch / "data" / folder, ignore_errors=True)
    saved = f"qkov/analyses/{stage}/work.py"
    fault = {"PYTHONPATH": str(tmp_path), "EVENT": event, "OF": of, "SAVED": saved}
    done = call(scratch, "python", "-m", f"stages.{stage}", check=False, **fault)
    assert done.returncode == 1
    assert f"{saved} changed while its stage ran" in done.stdout
    assert not [folder for folder in kept_in if (scratch / "data" / folder).exists()]


def test_code_that_is_saved_during_a_task_leaves_no_entry(tmp_path, monkeypatch):
    def compute():
        monkeypatch.setitem(code.AT_START, Path(atomic.__file__), (0, 0))
        return []

    with pytest.raises(QkovError, match=r"atomic\.py changed"), Memo(tmp_path) as memo:
        list(memo.rows([], "task", compute))
    assert not list(tmp_path.iterdir())


def test_a_memo_outlives_an_edit_only_to_a_module_that_it_is_without(tmp_path, monkeypatch):
    wording = ModuleType("qkov.wording")
    wording.__file__ = str(tmp_path / "wording.py")
    monkeypatch.setitem(sys.modules, wording.__name__, wording)
    computed = []
    for text in ("first", "second"):
        (tmp_path / "wording.py").write_text(f"WORD = {text!r}")
        for without in ([], [wording]):
            with Memo(tmp_path / "memo", without=without) as memo:
                list(memo.rows([], "task", partial(_noted, computed, (text, without))))
    assert computed == [("first", []), ("first", [wording]), ("second", [])]


def _noted(calls, call):
    calls.append(call)
    return []
