"""Which stages the real `dvc repro` runs after each kind of change."""

import json
import os
import shutil
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from qkov.freshness import stale_results
from qkov.shipped import SAMPLES
from qkov.store.memo import BY_TASK
from tests.imports import has_code, imported_files
from tests.made_models import ROOT, legacy_state, write_legacy
from tests.projects import (
    PIPELINE,
    STAGES,
    call,
    call_script,
    outputs,
    repro,
    set_params,
    stages_run,
    table,
)

READERS = {"report", "explorer"} & set(STAGES)


def test_a_prompt_edit_and_its_undoing(project):
    assert repro(project) == set()
    before = outputs(project)
    (project / "reports/figures/mine.png").write_bytes(b"the user's own")
    set_params(project, {"prompts.one.text": "a dog, ${x} and $HOME"})
    assert repro(project) == {"prompts"} | READERS
    assert table(project, "prompts/summary")["text"].tolist() == ["a dog, ${x} and $HOME"]
    set_params(project, {"prompts.one.text": "the cat and the"})
    assert repro(project) <= {"report"}
    assert outputs(project) == before | {"reports/figures/mine.png": b"the user's own"}


def test_top_k_and_then_a_task(project):
    set_params(project, {"tables.top_k": 3})
    assert repro(project) == {"tables"} | READERS
    assert table(project, "tables/ov")["rank"].max() == 3
    (project / "data/tasks/ioi.yaml").unlink()
    assert {"patching", "graph", "report"} <= repro(project) <= {"patching", "graph"} | READERS


def test_editing_an_analysis_reruns_its_stage_and_what_follows(project):
    file = project / "qkov/analyses/positional/work.py"
    file.write_text(file.read_text() + "# the results stay the same\n")
    assert repro(project) == {"positional"}
    file.write_text(file.read_text().replace("NEAR = 3", "NEAR = 2"))
    assert repro(project) == {"positional", "roles"} | READERS


def test_editing_a_reader_or_a_measure_reruns_only_the_stages_that_use_it(project):
    def edit(name):
        with (project / name).open("a") as file:
            file.write("# the results stay the same\n")

    edit("qkov/inputs/pairs.py")
    assert repro(project) == {"relations"}
    edit("qkov/measures/trust.py")
    assert repro(project) == {"corpus", "describe", "paths"}


def test_editing_the_report_s_prose_computes_nothing(project):
    file = project / "qkov/report/templates/copying.md.jinja"
    file.write_text(file.read_text("utf-8").replace("## Copying", "## Copies"), "utf-8")
    assert {"report"} <= repro(project) <= READERS


def test_weights_overwritten_in_place(project):
    before = table(project, "eigen/heads")
    write_legacy(project / "models/small", legacy_state(seed=1))
    ran = stages_run(call(project, "dvc", "repro", "eigen").stdout)
    assert ran == {"fetch", "factor", "eigen"}
    waiting = json.loads(call(project, "dvc", "status", "--json").stdout)
    assert set(waiting) == set(STAGES) - ran
    assert not table(project, "eigen/heads").equals(before)


def test_weights_of_the_same_size_and_date_are_noticed(scratch):
    assert stale_results(scratch) == []
    weights = scratch / "models/small/model_final.pth"
    before = weights.stat()
    write_legacy(weights.parent, legacy_state(seed=1))
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert weights.stat().st_size == before.st_size
    ((stale, _),) = stale_results(scratch)
    assert (stale.stage, stale.what) == ("fetch", "other files than are now in models/small")


def test_a_model_outside_the_project_is_watched_too(project, tmp_path):
    def fetches():
        return stages_run(call(project, "dvc", "repro", "fetch").stdout) == {"fetch"}

    outside = write_legacy(tmp_path / "elsewhere")
    set_params(project, {"model.name": str(outside)})
    assert fetches()
    assert not fetches()
    write_legacy(outside, legacy_state(seed=1))
    assert fetches()
    assert (project / "data/model/model_final.pth").read_bytes() == (
        outside / "model_final.pth"
    ).read_bytes()
    shutil.rmtree(outside)
    set_params(project, {"model.name": "models/small"})
    call(project, "qkov", "check")  # which clears the links to a folder that has gone
    fetches()
    assert "models/small" in (project / "data/model/source.json").read_text()


@pytest.mark.parametrize("stage", STAGES)
def test_deps_hold_every_import_and_nothing_that_is_not_imported(stage):
    listed = [ROOT / dep for dep in PIPELINE[stage]["deps"] if dep.startswith(("qkov", "stages"))]
    imported = imported_files(f"stages.{stage}")
    assert [file for file in imported if not any(map(file.is_relative_to, listed))] == []
    unused = {dep for dep in listed if not any(file.is_relative_to(dep) for file in imported)}
    assert unused <= {ROOT / "qkov/kernels"}  # which a circuit imports once it is scanned


TRACER = """
import json, os, runpy, sys, types
opened = set()
sys.addaudithook(lambda event, args: event == "open" and opened.add(str(args[0])))
for stage in sys.argv[1:]:
    for name in [n for n in sys.modules if n.split(".")[0] in ("qkov", "stages")]:
        del sys.modules[name]
    guard = types.SimpleNamespace(require_fresh=lambda: None, __file__="stages/__init__.py")
    sys.modules["qkov.freshness"] = guard
    opened.clear()
    runpy.run_module("stages." + stage, run_name="__main__")
    loaded = {m.__file__ for n, m in sys.modules.items() if n.split(".")[0] in ("qkov", "stages")}
    json.dump(sorted(os.path.relpath(f) for f in loaded | opened), open(stage + ".json", "w"))
"""


def test_running_stages_load_nothing_outside_their_deps(project, tmp_path):
    call_script(project, TRACER, tmp_path, *STAGES)
    samples = {f"${{{section}.path}}": folder for section, folder in SAMPLES.items()}
    for stage, about in PIPELINE.items():
        used = YAML(typ="safe").load(project / f"{stage}.json")
        own = [out for out in about["outs"] if isinstance(out, str)]
        allowed = [samples.get(dep, dep) for dep in about["deps"]] + own + [BY_TASK / stage]
        files = [
            Path(f)
            for f in used
            if f.startswith(("qkov", "stages", "data")) and "__pycache__" not in f
        ]
        files = [f for f in files if (project / f).is_file() and has_code(project / f)]
        assert len(files) > 3
        assert [f for f in files if not any(map(f.is_relative_to, allowed))] == [], stage
